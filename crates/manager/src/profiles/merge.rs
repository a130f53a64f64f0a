//! Merges a settings file that both the host and the sandbox have changed. Where they disagree, the host wins.

use std::collections::BTreeSet;
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;

/// A value of JSON or of TOML.
trait Tree: Clone + PartialEq + Serialize + DeserializeOwned {
    fn keys(&self) -> Option<Vec<&String>>;
    fn child(&self, key: &str) -> Option<&Self>;
    fn table(entries: Vec<(String, Self)>) -> Self;
}

impl Tree for serde_json::Value {
    fn keys(&self) -> Option<Vec<&String>> {
        self.as_object().map(|table| table.keys().collect())
    }

    fn child(&self, key: &str) -> Option<&Self> {
        self.get(key)
    }

    fn table(entries: Vec<(String, Self)>) -> Self {
        entries.into_iter().collect()
    }
}

impl Tree for toml::Value {
    fn keys(&self) -> Option<Vec<&String>> {
        self.as_table().map(|table| table.keys().collect())
    }

    fn child(&self, key: &str) -> Option<&Self> {
        self.get(key)
    }

    fn table(entries: Vec<(String, Self)>) -> Self {
        Self::Table(entries.into_iter().collect())
    }
}

/// `base` is the host's text when it was last copied. `None` unless all three are JSON, or TOML.
pub fn merged(name: &Path, base: &[u8], host: &[u8], private: &[u8]) -> Option<Vec<u8>> {
    if name.extension()? == "toml" {
        let [base, host, private] =
            [base, host, private].map(|text| toml::from_slice::<toml::Value>(text).ok());
        let all = merge(base.as_ref(), Some(&host?), Some(&private?))?;
        return toml::to_string(&all).ok().map(String::into_bytes);
    }
    let [base, host, private] =
        [base, host, private].map(|text| serde_json::from_slice::<serde_json::Value>(text).ok());
    serde_json::to_vec_pretty(&merge(base.as_ref(), Some(&host?), Some(&private?))?).ok()
}

/// The parsers limit how deep it can go.
fn merge<T: Tree>(base: Option<&T>, host: Option<&T>, private: Option<&T>) -> Option<T> {
    if host == base {
        return private.cloned();
    }
    let Some((of_host, of_private)) = host.and_then(T::keys).zip(private.and_then(T::keys)) else {
        return host.cloned();
    };
    let entry = |key: &String| {
        let [base, host, private] = [base, host, private].map(|table| table?.child(key));
        Some((key.clone(), merge(base, host, private)?))
    };
    let keys: BTreeSet<&String> = of_host.into_iter().chain(of_private).collect();
    Some(T::table(keys.into_iter().filter_map(entry).collect()))
}

#[cfg(test)]
mod tests {
    use super::merged;

    #[test]
    fn each_side_keeps_its_changes_and_the_host_wins_a_tie() {
        let (base, host) = (b"model = 'a'\ngone = 1\nboth = 1", b"model = 'a'\nboth = 2\n[p.x]\nt = 1");
        let all =
            merged("c.toml".as_ref(), base, host, b"model = 'b'\ngone = 1\nboth = 3\n[p.y]\nt = 2").unwrap();
        assert_eq!(
            String::from_utf8(all).unwrap(),
            "both = 2\nmodel = \"b\"\n\n[p.x]\nt = 1\n\n[p.y]\nt = 2\n"
        );
        assert_eq!(merged("s.json".as_ref(), b"{}", b"{}", b"{"), None);
    }
}
