//! The values that an app has given to this process. They are never stored, so they go when it ends.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use holdpen_model::policy::SecretValues;

/// By the sandbox's id.
static GIVEN: Mutex<BTreeMap<String, SecretValues>> = Mutex::new(BTreeMap::new());

fn all() -> MutexGuard<'static, BTreeMap<String, SecretValues>> {
    GIVEN.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn keep(id: &str, values: SecretValues) {
    if !values.0.is_empty() {
        all().entry(id.into()).or_default().0.extend(values.0);
    }
}

pub fn of(id: &str) -> SecretValues {
    all().get(id).cloned().unwrap_or_default()
}

pub fn forget(id: &str) {
    all().remove(id);
}
