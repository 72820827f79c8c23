//! How many keys a kind's next page takes: all that it may, or fewer to isolate a failing key.
//! And how many rows its next chunk takes.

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

/// Shrinks after a time-out, and grows back after quick turns that used it up.
#[derive(Debug)]
pub(super) struct ChunkLimit {
    full: u32,
    rows: u32,
}

impl ChunkLimit {
    pub(super) fn new(full: u32) -> Self {
        Self { full, rows: full }
    }

    pub(super) fn get(&self) -> u32 {
        self.rows
    }

    /// Returns whether it could.
    pub(super) fn shrink(&mut self) -> bool {
        let smaller = self.rows.div_ceil(4);
        std::mem::replace(&mut self.rows, smaller) > smaller
    }

    pub(super) fn quickly_changed(&mut self, rows: u64) {
        if rows >= self.rows.into() {
            self.rows = (self.rows * 4).min(self.full);
        }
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
