//! How many keys a kind's next page takes: all that it may, or fewer to isolate a failing key.

/// Halves its way through a page that failed, then grows back.
#[derive(Debug)]
pub(super) struct PageLimit {
    full: usize,
    limit: usize,
    /// A failing key is among the next so many.
    failing_within: usize,
}

impl PageLimit {
    pub(super) fn new(full: usize) -> Self {
        Self { full, limit: full, failing_within: 0 }
    }

    pub(super) fn get(&self) -> usize {
        self.limit
    }

    /// A page of `keys` failed, and the cursor stays.
    pub(super) fn halve(&mut self, keys: usize) {
        self.failing_within = keys;
        self.limit = keys.div_ceil(2).max(1);
    }

    /// The one key that fails is known.
    pub(super) fn isolated(&mut self) {
        self.failing_within = 0;
        self.limit = 1;
    }

    /// The cursor moved past `keys`. Only a quick turn leaves room under the time-out to grow.
    pub(super) fn advanced(&mut self, keys: usize, quick: bool) {
        self.failing_within = self.failing_within.saturating_sub(keys);
        if self.failing_within > 0 {
            self.halve(self.failing_within);
        } else if quick {
            self.limit = (self.limit * 4).min(self.full);
        }
    }

    /// The kind had room for only `keys` of its page, so reading many more is a waste.
    pub(super) fn shrink_to(&mut self, keys: usize) {
        self.limit = self.limit.min(keys * 2);
    }
}

#[cfg(test)]
mod tests {
    use super::PageLimit;

    #[test]
    fn any_failing_key_is_isolated_in_a_logarithmic_number_of_turns() {
        for failing in 0..1_000 {
            let (mut page_limit, mut cursor, mut turns) = (PageLimit::new(1_000), 0, 0);
            while (cursor, page_limit.get()) != (failing, 1) {
                let keys = page_limit.get();
                if cursor + keys > failing {
                    page_limit.halve(keys);
                } else {
                    cursor += keys;
                    page_limit.advanced(keys, true);
                }
                turns += 1;
                assert!(turns <= 11, "key {failing}");
            }
        }
    }
}
