//! How many keys a kind's next page takes: all that it may, or fewer to corner a failure.

/// Halves its way through a page that failed, then grows back.
#[derive(Debug)]
pub(super) struct Stride {
    full: usize,
    limit: usize,
    /// A failing key is among the next so many.
    suspects: usize,
}

impl Stride {
    pub(super) fn new(full: usize) -> Self {
        Self { full, limit: full, suspects: 0 }
    }

    pub(super) fn limit(&self) -> usize {
        self.limit
    }

    /// A page of `keys` failed, and the cursor stays.
    pub(super) fn narrow(&mut self, keys: usize) {
        self.suspects = keys;
        self.limit = keys.div_ceil(2).max(1);
    }

    /// The one key that fails is known.
    pub(super) fn cornered(&mut self) {
        self.suspects = 0;
        self.limit = 1;
    }

    /// The cursor moved past `keys`. Only a quick turn leaves room under the time-out to grow.
    pub(super) fn passed(&mut self, keys: usize, quick: bool) {
        self.suspects = self.suspects.saturating_sub(keys);
        if self.suspects > 0 {
            self.narrow(self.suspects);
        } else if quick {
            self.limit = (self.limit * 4).min(self.full);
        }
    }

    /// The kind had room for only `keys` of its page, so reading many more is a waste.
    pub(super) fn cut_short(&mut self, keys: usize) {
        self.limit = self.limit.min(keys * 2);
    }
}

#[cfg(test)]
mod tests {
    use super::Stride;

    #[test]
    fn any_failing_key_is_cornered_in_a_logarithmic_number_of_turns() {
        for failing in 0..1_000 {
            let (mut stride, mut cursor, mut turns) = (Stride::new(1_000), 0, 0);
            while (cursor, stride.limit()) != (failing, 1) {
                let keys = stride.limit();
                if cursor + keys > failing {
                    stride.narrow(keys);
                } else {
                    cursor += keys;
                    stride.passed(keys, true);
                }
                turns += 1;
                assert!(turns <= 11, "key {failing}");
            }
        }
    }
}
