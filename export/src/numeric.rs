//! PostgreSQL's binary `numeric`: a header, and digits in base 10,000 without zeros at either end.

const POSITIVE: u16 = 0;
const NEGATIVE: u16 = 0x4000;

/// A finite number as the server sent it.
pub(crate) struct Numeric<'a> {
    /// The power of 10,000 that the first digit counts.
    weight: i32,
    negative: bool,
    /// How many decimal places are shown.
    scale: u16,
    digits: &'a [[u8; 2]],
}

impl<'a> Numeric<'a> {
    /// `None` for NaN and the infinities.
    pub fn parse(value: &'a [u8]) -> Option<Self> {
        let ([_count, weight, sign, scale], digits) = value.as_chunks::<2>().0.split_first_chunk()?;
        let (weight, sign, scale) =
            (i16::from_be_bytes(*weight), u16::from_be_bytes(*sign), u16::from_be_bytes(*scale));
        matches!(sign, POSITIVE | NEGATIVE).then_some(Self {
            weight: weight.into(),
            negative: sign == NEGATIVE,
            scale,
            digits,
        })
    }

    fn digit(&self, power: i32) -> u16 {
        let digit = usize::try_from(self.weight - power).ok().and_then(|index| self.digits.get(index));
        digit.map_or(0, |digit| u16::from_be_bytes(*digit))
    }

    /// The number times 10 to the `scale`. `None` unless it shows just so many places.
    pub fn unscaled(&self, scale: u8) -> Option<i128> {
        let (whole_digits, places_left) = (i32::from(scale / 4), u32::from(scale % 4));
        let shift = |number: i128, power| number.checked_mul(10_000)?.checked_add(self.digit(power).into());
        let number = (-whole_digits..=self.weight).rev().try_fold(0, shift)?;
        let last = self.digit(-whole_digits - 1) / 10u16.pow(4 - places_left);
        let number = number.checked_mul(10i128.pow(places_left))?.checked_add(last.into())?;
        (self.scale == u16::from(scale)).then_some(if self.negative { -number } else { number })
    }

    /// Replaces `text` with what the server would print.
    pub fn print(&self, text: &mut Vec<u8>) {
        let four = |power| [1_000, 100, 10, 1].map(|unit| b'0' + (self.digit(power) / unit % 10) as u8);
        text.clear();
        text.extend(self.negative.then_some(b'-'));
        let before = text.len();
        text.extend((0..=self.weight).rev().flat_map(four).skip_while(|digit| *digit == b'0'));
        text.extend((text.len() == before).then_some(b'0'));
        text.extend((self.scale > 0).then_some(b'.'));
        text.extend((1..).flat_map(|place| four(-place)).take(self.scale.into()));
    }
}

/// Appends the binary form of what [`Numeric::unscaled`] gave.
pub(crate) fn from_unscaled(number: i128, scale: u8, out: &mut Vec<u8>) {
    // Division is several times quicker on 64 bits, which most numbers fit.
    let split = |rest: u128, unit: u16| match u64::try_from(rest) {
        Ok(rest) => ((rest / u64::from(unit)).into(), (rest % u64::from(unit)) as u16),
        Err(_) => (rest / u128::from(unit), (rest % u128::from(unit)) as u16),
    };
    // 38 decimal digits, and the padding after the last.
    let (mut digits, places_left) = ([0; 12], u32::from(scale % 4));
    let (mut rest, last) = split(number.unsigned_abs(), 10u16.pow(places_left));
    let mut first = digits.len() - 1;
    digits[first] = last * 10u16.pow(4 - places_left);
    while rest > 0 {
        first -= 1;
        (rest, digits[first]) = split(rest, 10_000);
    }
    let weight = (digits.len() - first) as i32 - i32::from(scale / 4) - 2;
    append(number < 0, weight, scale.into(), &digits[first..], out);
}

/// Appends the binary form of what [`Numeric::print`] gave. Other text gives a number that no digest matches.
pub(crate) fn from_text(text: &[u8], digits: &mut Vec<u16>, out: &mut Vec<u8>) {
    let unsigned = text.strip_prefix(b"-").unwrap_or(text);
    let mut parts = unsigned.splitn(2, |byte| *byte == b'.');
    let (whole, places) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
    let value = |group: &[u8]| group.iter().fold(0, |sum, digit| sum * 10 + u16::from(digit.wrapping_sub(b'0') % 10));
    digits.clear();
    digits.extend(whole.rchunks(4).rev().map(value));
    let weight = digits.len() as i32 - 1;
    digits.extend(places.chunks(4).map(|group| value(group) * 10u16.pow(4 - group.len() as u32)));
    append(unsigned.len() < text.len(), weight, places.len() as u16, digits, out);
}

fn append(negative: bool, weight: i32, scale: u16, digits: &[u16], out: &mut Vec<u8>) {
    let end = digits.iter().rposition(|digit| *digit != 0).map_or(0, |last| last + 1);
    let start = digits[..end].iter().position(|digit| *digit != 0).unwrap_or(0);
    let weight = if end == 0 { 0 } else { weight - start as i32 };
    let header = [(end - start) as u16, weight as u16, if negative { NEGATIVE } else { POSITIVE }, scale];
    header.iter().chain(&digits[start..end]).for_each(|word| out.extend_from_slice(&word.to_be_bytes()));
}
