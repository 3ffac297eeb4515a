//! A short list that forgets what was used longest ago.

/// Up to `LIMIT` items, the most recently used first. Searching is linear, because guards cannot be hashed.
pub(crate) struct Recent<T, const LIMIT: usize>(Vec<T>);

impl<T, const LIMIT: usize> Default for Recent<T, LIMIT> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T, const LIMIT: usize> Recent<T, LIMIT> {
    /// The first answer that `ask` gives. The item that it gave it for becomes the most recent.
    #[inline]
    pub fn find<R>(&mut self, mut ask: impl FnMut(&T) -> Option<R>) -> Option<R> {
        let (index, answer) =
            self.0.iter().enumerate().find_map(|(index, item)| Some((index, ask(item)?)))?;
        if index > 0 {
            self.0[..=index].rotate_right(1);
        }
        Some(answer)
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.0.iter()
    }

    /// Adds an item, and returns the one that makes way for it.
    pub fn insert(&mut self, item: T) -> Option<T> {
        self.0.insert(0, item);
        if self.0.len() > LIMIT { self.0.pop() } else { None }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_item_unused_for_longest_makes_way() {
        let mut recent = Recent::<u8, 2>::default();
        assert_eq!([recent.insert(1), recent.insert(2)], [None, None]);
        assert_eq!(recent.find(|&item| (item == 1).then_some("found")), Some("found"));
        assert_eq!([recent.insert(3), recent.insert(4)], [Some(2), Some(1)]);
    }
}
