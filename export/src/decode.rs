//! From Arrow's columns back to the rows of a binary `COPY`.

use arrow_array::cast::AsArray;
use arrow_array::types::{Int32Type, Int64Type};
use arrow_array::{Array, RecordBatch};
use arrow_buffer::{Buffer, NullBuffer, OffsetBuffer, ScalarBuffer};

use crate::column::{Column, EPOCH_DAYS, EPOCH_MICROSECONDS, Form};
use crate::numeric;

const NULL: [u8; 4] = (-1i32).to_be_bytes();

/// A batch that has the columns' types, and how far it has been read.
pub(crate) struct Decoder {
    columns: Vec<Source>,
    rows: std::ops::Range<usize>,
}

impl Decoder {
    pub fn new(batch: &RecordBatch, columns: &[Column]) -> Self {
        let sources = batch.columns().iter().zip(columns).map(|(array, column)| Source::new(array, column));
        Self { columns: sources.collect(), rows: 0..batch.num_rows() }
    }

    /// Appends the next row, if there is one.
    pub fn append_row(&mut self, out: &mut Vec<u8>) -> bool {
        let Some(row) = self.rows.next() else { return false };
        out.extend_from_slice(&(self.columns.len() as i16).to_be_bytes());
        self.columns.iter_mut().for_each(|source| source.append(row, out));
        true
    }
}

struct Source {
    values: Values,
    /// The elements' type, where each list ends, and which are NULL.
    lists: Option<(u32, OffsetBuffer<i32>, Option<NullBuffer>)>,
}

impl Source {
    fn new(array: &dyn Array, column: &Column) -> Self {
        let Some(element) = column.list_of else {
            return Self { values: Values::new(array, column.form), lists: None };
        };
        let lists = array.as_list::<i32>();
        let values = Values::new(lists.values(), column.form);
        Self { values, lists: Some((element, lists.offsets().clone(), lists.nulls().cloned())) }
    }

    #[inline]
    fn append(&mut self, row: usize, out: &mut Vec<u8>) {
        let Some((element, ends, nulls)) = &self.lists else { return self.values.append(row, out) };
        if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
            return out.extend_from_slice(&NULL);
        }
        let elements = ends[row] as usize..ends[row + 1] as usize;
        with_length(out, |out| {
            let header = [u32::from(!elements.is_empty()), 0, *element, elements.len() as u32, 1];
            let header = &header[..if elements.is_empty() { 3 } else { 5 }];
            header.iter().for_each(|word| out.extend_from_slice(&word.to_be_bytes()));
            elements.for_each(|index| self.values.append(index, out));
        });
    }
}

struct Values {
    form: Form,
    data: Buffer,
    /// Only for values of varying size.
    ends: ScalarBuffer<i32>,
    nulls: Option<NullBuffer>,
    scratch: Vec<u16>,
}

impl Values {
    fn new(array: &dyn Array, form: Form) -> Self {
        let (parts, none) = (array.to_data(), || ScalarBuffer::from(Vec::new()));
        let (ends, data) = match form {
            Form::Boolean => (none(), Buffer::from_iter(array.as_boolean().values().iter().map(u8::from))),
            Form::Interval => {
                let fields = array.as_struct().columns();
                let [months, days] = [0, 1].map(|index| fields[index].as_primitive::<Int32Type>());
                let microseconds = fields[2].as_primitive::<Int64Type>();
                let mut data = Vec::with_capacity(array.len() * 16);
                for index in 0..array.len() {
                    data.extend_from_slice(&microseconds.value(index).to_be_bytes());
                    data.extend_from_slice(&days.value(index).to_be_bytes());
                    data.extend_from_slice(&months.value(index).to_be_bytes());
                }
                (none(), Buffer::from_vec(data))
            }
            _ if form.width().is_some() => (none(), parts.buffers()[0].clone()),
            _ => (parts.buffers()[0].clone().into(), parts.buffers()[1].clone()),
        };
        Self {
            form,
            data,
            ends,
            nulls: array.nulls().filter(|nulls| nulls.null_count() > 0).cloned(),
            scratch: Vec::new(),
        }
    }

    #[inline]
    fn fixed<const N: usize>(&self, index: usize) -> [u8; N] {
        self.data.as_chunks().0[index]
    }

    #[inline]
    fn append(&mut self, index: usize, out: &mut Vec<u8>) {
        if self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(index)) {
            return out.extend_from_slice(&NULL);
        }
        let (int32, int64) = (|| i32::from_ne_bytes(self.fixed(index)), || i64::from_ne_bytes(self.fixed(index)));
        let varying = || &self.data[self.ends[index] as usize..self.ends[index + 1] as usize];
        match self.form {
            Form::Boolean => field(out, &self.fixed::<1>(index)),
            Form::Uuid | Form::Interval => field(out, &self.fixed::<16>(index)),
            Form::Bytes | Form::String | Form::Json | Form::Text => field(out, varying()),
            Form::Jsonb => with_length(out, |out| {
                out.push(1);
                out.extend_from_slice(varying());
            }),
            Form::Int16 => field(out, &i16::from_ne_bytes(self.fixed(index)).to_be_bytes()),
            Form::Int32 | Form::Float32 => field(out, &int32().to_be_bytes()),
            Form::Int64 | Form::Float64 | Form::Time => field(out, &int64().to_be_bytes()),
            Form::Decimal { scale, .. } => {
                with_length(out, |out| numeric::from_unscaled(i128::from_ne_bytes(self.fixed(index)), scale, out));
            }
            Form::Numeric => with_length(out, |out| numeric::from_text(varying(), &mut self.scratch, out)),
            Form::Date => {
                let days = if int32() == i32::MAX { i32::MAX } else { int32().saturating_sub(EPOCH_DAYS) };
                field(out, &days.to_be_bytes());
            }
            Form::Timestamp | Form::Timestamptz => {
                let instant = if int64() == i64::MAX { i64::MAX } else { int64().saturating_sub(EPOCH_MICROSECONDS) };
                field(out, &instant.to_be_bytes());
            }
        }
    }
}

#[inline]
fn field(out: &mut Vec<u8>, value: &[u8]) {
    out.extend_from_slice(&(value.len() as i32).to_be_bytes());
    out.extend_from_slice(value);
}

#[inline]
fn with_length(out: &mut Vec<u8>, append: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    out.extend_from_slice(&NULL);
    append(out);
    let length = (out.len() - start - NULL.len()) as i32;
    out[start..start + NULL.len()].copy_from_slice(&length.to_be_bytes());
}
