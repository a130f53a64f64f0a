//! Reads the settings of an agent that its profile names as `FILE#dotted.key`.

use std::path::{Path, PathBuf};

use holdpen_model::Result;
use holdpen_model::policy::Format;
use serde_json::Value;

use super::private_home::LARGEST_FILE;
use crate::HostEnvironment;

pub struct Setting {
    pub file: PathBuf,
    /// With the names that a `*` stood for.
    pub key: String,
    pub value: String,
}

impl HostEnvironment {
    /// `*` is any name. `None` if the text has no such form.
    pub(crate) fn look_up(&self, written: &str) -> Result<Option<Vec<Setting>>> {
        let Some((files, key)) = written.rsplit_once('#').filter(|(file, _)| !file.contains('=')) else {
            return Ok(None);
        };
        let mut all = Vec::new();
        for file in self.expand(files)?.into_iter().map(|own| own.host) {
            let document = settings_in(&file);
            let mut found: Vec<(Vec<&str>, &Value)> = document.iter().map(|top| (Vec::new(), top)).collect();
            for name in key.split('.') {
                let entries = found.iter().flat_map(|(above, table)| {
                    table.as_object().into_iter().flatten().map(move |entry| (above, entry))
                });
                let named = entries.filter(|(_, (own, _))| name == "*" || *own == name);
                found = named
                    .map(|(above, (own, value))| ([&above[..], &[own.as_str()]].concat(), value))
                    .collect();
            }
            let strings = found
                .into_iter()
                .filter_map(|(key, value)| Some((key.join("."), value.as_str()?.to_owned())));
            all.extend(strings.map(|(key, value)| Setting { file: file.clone(), key, value }));
        }
        Ok(Some(all))
    }

    /// Those that the user has set in these settings or variables.
    pub(crate) fn addresses(&self, endpoints: &[String]) -> Result<Vec<String>> {
        let mut all = Vec::new();
        for written in endpoints {
            all.extend(self.look_up(written)?.into_iter().flatten().map(|own| own.value));
            all.extend(self.variable(written).map(|value| value.to_string_lossy().into_owned()));
        }
        Ok(all)
    }
}

/// JSON, TOML, or lines of `NAME=VALUE`. The agent itself tells of a file that cannot be read.
pub fn settings_in(file: &Path) -> Option<Value> {
    let bytes = holdpen_sys::files::read_regular(file, LARGEST_FILE).ok()?;
    let text = Format::text_of(&bytes).ok()?;
    let variable = |line: &str| {
        let (name, value) = line.trim().trim_start_matches("export ").split_once('=')?;
        Some((name.trim().to_owned(), value.split_whitespace().next()?.trim_matches(['"', '\'']).to_owned()))
    };
    match file.file_name()?.to_string_lossy().rsplit('.').next()? {
        "toml" => toml::from_str(&text).ok(),
        "env" => Some(text.lines().filter_map(variable).collect()),
        _ => jsonc_parser::parse_to_serde_value(&text, &Default::default()).ok(),
    }
}
