//! A shell line of the user's that runs on the host.

use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::RawPath;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Hook {
    pub line: String,
    /// Where it was given, and so where it runs.
    pub folder: RawPath,
}

impl Hook {
    /// Each word as a path, with whether it surely is one.
    pub fn named_paths(&self, home: &Path) -> Vec<(PathBuf, bool)> {
        let spaced = self.line.replace(['<', ';', '|', '&', '(', ')'], " ").replace('>', " > ");
        let words = shlex::split(&spaced).unwrap_or_default();
        let starts = [
            ("~/", home),
            ("$HOME/", home),
            ("${HOME}/", home),
            ("$PWD/", &self.folder),
            ("${PWD}/", &self.folder),
        ];
        let path = |(index, word): (usize, &String)| {
            let expanded =
                starts.iter().find_map(|(start, folder)| Some(folder.join(word.strip_prefix(start)?)));
            let is_redirected =
                index > 0 && words[index - 1] == ">" && word != ">" && word.parse::<u8>().is_err();
            let is_spelt_so = word.contains('/') && !word.contains([':', '$', ' ']);
            let is_sure = expanded.is_some() || is_redirected || is_spelt_so;
            (expanded.unwrap_or_else(|| self.folder.join(word)), is_sure)
        };
        words.iter().enumerate().map(path).collect()
    }
}
