//! From the rows of a binary `COPY` to Arrow's columns.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::{ArrayRef, BooleanArray, Int32Array, Int64Array, ListArray, StructArray, make_array};
use arrow_buffer::{Buffer, MutableBuffer, NullBufferBuilder, OffsetBuffer};
use arrow_data::ArrayData;
use arrow_schema::ArrowError;

use crate::column::{Column, DAY_MICROSECONDS, EPOCH_DAYS, EPOCH_MICROSECONDS, Form, interval_fields};
use crate::numeric::Numeric;

/// Encodes whole rows, and adds to `misfits` each column with a value that its form cannot hold. Returns the
/// arrays unless there are any such columns.
///
/// It clears the flag by which an array says that it may hold NULLs: that depends on how the array was made,
/// and the server ignores it on the way in.
pub(crate) fn encode(
    rows: &mut [u8],
    count: usize,
    columns: &[Column],
    misfits: &mut BTreeSet<usize>,
) -> Result<Option<Vec<ArrayRef>>, ArrowError> {
    let malformed = || ArrowError::ParseError("the server sent a malformed row".to_owned());
    let share = rows.len() / columns.len().max(1);
    let mut builders: Vec<_> = columns.iter().map(|column| Builder::new(column, count, share)).collect();
    let mut at = 0;
    for _ in 0..count {
        // The number of fields.
        at += 2;
        for (index, builder) in builders.iter_mut().enumerate() {
            let value = next_field(rows, &mut at).ok_or_else(malformed)?;
            if builder.push(value.map(|range| &mut rows[range])).is_none() {
                misfits.insert(index);
            }
        }
    }
    if at != rows.len() {
        return Err(malformed());
    }
    misfits.is_empty().then(|| builders.into_iter().map(Builder::finish).collect()).transpose()
}

/// Where the value at `at` lies, or `Some(None)` for a NULL.
#[inline]
fn next_field(bytes: &[u8], at: &mut usize) -> Option<Option<Range<usize>>> {
    let length = i32::from_be_bytes(*bytes.get(*at..)?.first_chunk()?);
    *at += 4;
    let Ok(length) = usize::try_from(length) else { return Some(None) };
    *at += length;
    (*at <= bytes.len()).then_some(Some(*at - length..*at))
}

struct Builder {
    values: Values,
    /// Where each list ends, and which are NULL.
    lists: Option<(Vec<i32>, NullBufferBuilder)>,
}

impl Builder {
    fn new(column: &Column, rows: usize, bytes: usize) -> Self {
        let lists = column.list_of.map(|_| (vec![0], NullBufferBuilder::new(rows)));
        Self { values: Values::new(column.form, rows, bytes), lists }
    }

    /// `None` if the value does not fit.
    #[inline]
    fn push(&mut self, value: Option<&mut [u8]>) -> Option<()> {
        let Some((ends, nulls)) = &mut self.lists else { return self.values.push(value.as_deref()) };
        nulls.append(value.is_some());
        if let Some(array) = value {
            array.get_mut(4..8)?.fill(0);
            let word = |index: usize| array.as_chunks().0.get(index).copied().map(i32::from_be_bytes);
            // The dimensions, that flag, the elements' type, and for each dimension its length and lower bound.
            let length = match word(0)? {
                0 => 0,
                1 if word(4)? == 1 => word(3)?,
                _ => return None,
            };
            let mut at = 20;
            for _ in 0..length {
                self.values.push(next_field(array, &mut at)?.map(|range| &array[range]))?;
            }
        }
        ends.push(self.values.nulls.len() as i32);
        Some(())
    }

    fn finish(self) -> Result<ArrayRef, ArrowError> {
        let (element, values) = (self.values.form.field("element"), self.values.finish()?);
        let Some((ends, mut nulls)) = self.lists else { return Ok(values) };
        Ok(Arc::new(ListArray::try_new(element.into(), OffsetBuffer::new(ends.into()), values, nulls.finish())?))
    }
}

struct Values {
    form: Form,
    width: Option<usize>,
    data: MutableBuffer,
    /// Only for values of varying size.
    ends: Vec<i32>,
    nulls: NullBufferBuilder,
    scratch: Vec<u8>,
}

impl Values {
    fn new(form: Form, rows: usize, bytes: usize) -> Self {
        let (width, nulls) = (form.width(), NullBufferBuilder::new(rows));
        let data = MutableBuffer::new(width.map_or(bytes, |width| width * rows));
        let mut ends = Vec::with_capacity(if width.is_none() { rows + 1 } else { 1 });
        ends.push(0);
        Self { form, width, data, ends, nulls, scratch: Vec::new() }
    }

    #[inline]
    fn push(&mut self, value: Option<&[u8]>) -> Option<()> {
        self.nulls.append(value.is_some());
        match value {
            Some(value) => self.push_value(value)?,
            None => self.data.extend_zeros(self.width.unwrap_or(0)),
        }
        if self.width.is_none() {
            self.ends.push(self.data.len().try_into().ok()?);
        }
        Some(())
    }

    #[inline]
    fn push_value(&mut self, value: &[u8]) -> Option<()> {
        let data = &mut self.data;
        let (int32, int64) =
            (|| value.try_into().ok().map(i32::from_be_bytes), || value.try_into().ok().map(i64::from_be_bytes));
        match self.form {
            Form::Boolean | Form::Uuid | Form::Interval | Form::Bytes | Form::String | Form::Json | Form::Text => {
                data.extend_from_slice(value);
            }
            // After the number of its format.
            Form::Jsonb => data.extend_from_slice(value.strip_prefix(&[1])?),
            Form::Int16 => data.push(i16::from_be_bytes(value.try_into().ok()?)),
            Form::Int32 | Form::Float32 => data.push(int32()?),
            Form::Int64 | Form::Float64 => data.push(int64()?),
            Form::Decimal { scale, .. } => data.push(Numeric::parse(value)?.unscaled(scale)?),
            Form::Numeric => {
                Numeric::parse(value)?.print(&mut self.scratch);
                data.extend_from_slice(&self.scratch);
            }
            // 24:00 is no time of day to Parquet.
            Form::Time => data.push(int64().filter(|time| *time < DAY_MICROSECONDS)?),
            // The infinities are stored as DuckDB reads them.
            Form::Date => data.push(match int32()? {
                i32::MAX => i32::MAX,
                i32::MIN => -i32::MAX,
                days => days.checked_add(EPOCH_DAYS).filter(|days| *days < i32::MAX)?,
            }),
            Form::Timestamp | Form::Timestamptz => data.push(match int64()? {
                i64::MAX => i64::MAX,
                i64::MIN => -i64::MAX,
                instant => instant.checked_add(EPOCH_MICROSECONDS).filter(|instant| *instant < i64::MAX)?,
            }),
        }
        Some(())
    }

    fn finish(mut self) -> Result<ArrayRef, ArrowError> {
        let (length, nulls) = (self.nulls.len(), self.nulls.finish());
        let buffers = match self.form {
            Form::Boolean => {
                return Ok(Arc::new(BooleanArray::new(self.data.iter().map(|byte| *byte != 0).collect(), nulls)));
            }
            Form::Interval => {
                let intervals = || self.data.as_chunks().0.iter().copied().map(i128::from_be_bytes);
                let parts: Vec<ArrayRef> = vec![
                    Arc::new(Int32Array::from_iter_values(intervals().map(|bits| bits as i32))),
                    Arc::new(Int32Array::from_iter_values(intervals().map(|bits| (bits >> 32) as i32))),
                    Arc::new(Int64Array::from_iter_values(intervals().map(|bits| (bits >> 64) as i64))),
                ];
                return Ok(Arc::new(StructArray::try_new(interval_fields(), parts, nulls)?));
            }
            _ if self.width.is_some() => vec![self.data.into()],
            _ => vec![Buffer::from_vec(self.ends), self.data.into()],
        };
        Ok(make_array(ArrayData::builder(self.form.data_type()).len(length).nulls(nulls).buffers(buffers).build()?))
    }
}
