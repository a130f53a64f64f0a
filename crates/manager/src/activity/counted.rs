//! A list of bounded length that holds each thing once, in the order in which they came.

use std::collections::HashMap;

pub const MOST_LISTED: usize = 10_000;

pub struct Counted<T> {
    pub items: Vec<T>,
    pub is_cut: bool,
    places: HashMap<String, usize>,
}

impl<T> Counted<T> {
    pub fn new() -> Self {
        Self { items: Vec::new(), is_cut: false, places: HashMap::new() }
    }

    pub fn contains(&self, key: &str) -> bool {
        self.places.contains_key(key)
    }

    /// `None` if it is new, and the list is full.
    pub fn entry(&mut self, key: &str, new: impl FnOnce() -> T) -> Option<&mut T> {
        if let Some(place) = self.places.get(key) {
            return self.items.get_mut(*place);
        }
        if self.items.len() == MOST_LISTED {
            self.is_cut = true;
            return None;
        }
        self.places.insert(key.into(), self.items.len());
        self.items.push(new());
        self.items.last_mut()
    }
}
