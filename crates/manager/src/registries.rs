//! Makes a profile follow the user's and the system's registry settings, never the project's.
//! The tools inside get the same settings, without any password or token.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use holdpen_model::RawPath;
use holdpen_model::policy::{Host, HostRule};
use url::Url;

use crate::HostEnvironment;

const LARGEST_FILE: u64 = 1 << 20;
/// The settings that change what an install does or writes. They come along without a profile too.
const OF_NPMS_RESULTS: &str = "audit before engine-strict fund ignore-scripts init-author-email init-author-name init-license \
    init-version install-links install-strategy legacy-peer-deps lockfile-version min-release-age omit \
    omit-lockfile-registry-resolved package-lock save save-exact save-prefix strict-peer-deps update-notifier";

#[derive(Default)]
pub(crate) struct Registries {
    pub hosts: Vec<HostRule>,
    /// With their logins.
    pub addresses: Vec<Url>,
    /// Settings files to show inside. Each is the one that its tool heeds least.
    pub files: Vec<(RawPath, String)>,
    pub variables: Vec<(&'static str, String)>,
    pub certificates: Vec<RawPath>,
}

impl Registries {
    /// Allows the registry's host, and returns its address without a login or a query.
    fn admit(&mut self, address: &str) -> Option<String> {
        let mut url = Url::parse(address).ok()?;
        self.addresses.extend((!self.addresses.contains(&url)).then(|| url.clone()));
        url.set_username("").and_then(|()| url.set_password(None)).ok()?;
        url.set_query(None);
        let (host, port) = Host::parse_address(url.as_str()).ok()?;
        self.hosts.push(host.with_port(Some(port?)).parse().ok()?);
        Some(url.into())
    }

    fn trust(&mut self, file: &str) -> Option<String> {
        Path::new(file)
            .is_absolute()
            .then(|| self.certificates.push(RawPath::new(file)))
            .map(|()| file.to_owned())
    }

    fn show(&mut self, path: &str, start: &str, lines: String) {
        self.files.extend((!lines.is_empty()).then(|| (RawPath::new(path), format!("{start}{lines}"))));
    }
}

impl HostEnvironment {
    pub(crate) fn registries(&self, profiles: &[impl AsRef<str>]) -> Registries {
        let mut found = Registries::default();
        self.npm(&mut found, profiles.iter().any(|profile| profile.as_ref() == "npm"));
        for profile in profiles {
            match profile.as_ref() {
                "pypi" => self.pip(&mut found),
                "crates" => self.cargo(&mut found),
                "go" => self.go(&mut found),
                _ => {}
            }
        }
        found
    }

    pub(crate) fn npm_settings(&self) -> BTreeMap<String, String> {
        let named =
            ["NPM_CONFIG_USERCONFIG", "npm_config_userconfig"].iter().find_map(|name| self.variable(name));
        let own = named.map_or_else(|| self.folders.home.join(".npmrc"), PathBuf::from);
        let system = ["/usr/etc/npmrc", "/usr/local/etc/npmrc", "/etc/npmrc"].map(PathBuf::from);
        let mut settings = read_settings(system.into_iter().chain([own]));
        self.overlay(
            &mut settings,
            &[("registry", "NPM_CONFIG_REGISTRY"), ("registry", "npm_config_registry")],
        );
        settings
    }

    fn npm(&self, found: &mut Registries, has_profile: bool) {
        let settings = self.npm_settings();
        let line = |(key, value): (&String, &String)| {
            let value = match key.as_str() {
                _ if OF_NPMS_RESULTS.split(' ').any(|kept| kept == key) => Some(value.clone()),
                _ if !has_profile => None,
                "cafile" => found.trust(value),
                _ if key == "registry" || (key.starts_with('@') && key.ends_with(":registry")) => {
                    found.admit(value)
                }
                _ => None,
            };
            Some(format!("{key}={}\n", value?))
        };
        let lines: String = settings.iter().filter_map(line).collect();
        found.variables.extend((!lines.is_empty()).then(|| ("NPM_CONFIG_GLOBALCONFIG", "/etc/npmrc".into())));
        found.show("/etc/npmrc", "", lines);
        let registry =
            settings.get("registry").filter(|_| has_profile).and_then(|address| found.admit(address));
        found.variables.extend(registry.map(|address| ("YARN_NPM_REGISTRY_SERVER", address)));
    }

    fn pip(&self, found: &mut Registries) {
        let own = [self.folders.home.join(".pip/pip.conf"), self.config_folder().join("pip/pip.conf")];
        let files = ["/etc/xdg/pip/pip.conf", "/etc/pip.conf"].map(PathBuf::from).into_iter().chain(own);
        let mut settings = read_settings(files.chain(self.variable("PIP_CONFIG_FILE").map(PathBuf::from)));
        let variables = [
            ("index-url", "UV_DEFAULT_INDEX"),
            ("index-url", "PIP_INDEX_URL"),
            ("extra-index-url", "PIP_EXTRA_INDEX_URL"),
            ("trusted-host", "PIP_TRUSTED_HOST"),
        ];
        self.overlay(&mut settings, &variables);
        let line = |(key, value): (&String, &String)| {
            let words: Vec<String> = match key.replace('_', "-").as_str() {
                "index-url" | "extra-index-url" => {
                    value.split_whitespace().filter_map(|word| found.admit(word)).collect()
                }
                "trusted-host" => vec![value.clone()],
                "cert" => found.trust(value).into_iter().collect(),
                _ => Vec::new(),
            };
            (!words.is_empty()).then(|| format!("{key} = {}\n", words.join(" ")))
        };
        let lines = settings.iter().filter_map(line).collect();
        found.show("/etc/pip.conf", "[global]\n", lines);
        let index = settings.get("index-url").and_then(|address| found.admit(address));
        found.show(
            "/etc/uv/uv.toml",
            "",
            index.map(|address| format!("index-url = {address:?}\n")).unwrap_or_default(),
        );
    }

    /// `name` is that of a file in Cargo's folder, without its ending.
    pub(crate) fn cargo_settings(&self, name: &str) -> toml::Table {
        let home =
            self.variable("CARGO_HOME").map_or_else(|| self.folders.home.join(".cargo"), PathBuf::from);
        let text = read(&home.join(name)).or_else(|| read(&home.join(name).with_extension("toml")));
        text.and_then(|text| toml::from_str(&text).ok()).unwrap_or_default()
    }

    fn cargo(&self, found: &mut Registries) {
        let settings = self.cargo_settings("config");
        let mut lines = String::new();
        for section in ["source", "registries"] {
            for (name, table) in settings.get(section).and_then(toml::Value::as_table).into_iter().flatten() {
                for key in ["replace-with", "registry", "index"] {
                    let value = table.get(key).and_then(toml::Value::as_str);
                    let value = value.and_then(|value| {
                        if key == "replace-with" { Some(value.into()) } else { found.admit(value) }
                    });
                    lines.extend(value.map(|value| format!("{section}.{name:?}.{key} = {value:?}\n")));
                }
            }
        }
        let certificates = settings.get("http").and_then(|http| found.trust(http.get("cainfo")?.as_str()?));
        lines.extend(certificates.map(|file| format!("http.cainfo = {file:?}\n")));
        // Cargo reads the settings of every folder above the project.
        found.show("/.cargo/config.toml", "", lines);
    }

    fn go(&self, found: &mut Registries) {
        let mut settings = read_settings([self.config_folder().join("go/env")]);
        let names = ["GOPROXY", "GOSUMDB", "GOPRIVATE", "GONOSUMDB"];
        self.overlay(&mut settings, &names.map(|name| (name, name)));
        for name in names {
            let Some(value) = settings.remove(name) else { continue };
            let word = |word: &str| {
                let (text, separator) = word.split_at(word.trim_end_matches([',', '|', ' ']).len());
                Some(if text.contains("://") { found.admit(text)? } else { text.into() } + separator)
            };
            let value = value.split_inclusive([',', '|', ' ']).filter_map(word).collect();
            found.variables.push((name, value));
        }
    }

    /// Each pair is a key and the variable that overrides it.
    fn overlay(&self, settings: &mut BTreeMap<String, String>, pairs: &[(&str, &str)]) {
        let set =
            |(key, name): &(&str, &str)| Some((key.to_string(), self.variable(name)?.to_str()?.to_owned()));
        settings.extend(pairs.iter().filter_map(set));
    }
}

pub(crate) fn read(file: &Path) -> Option<String> {
    let bytes = holdpen_sys::files::read_regular(file, LARGEST_FILE).ok()?;
    Some(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').to_owned())
}

/// The `key = value` lines of these files, of which later ones win. A value may go on in further lines.
fn read_settings(files: impl IntoIterator<Item = PathBuf>) -> BTreeMap<String, String> {
    let mut settings: Vec<(String, String)> = Vec::new();
    for text in files.into_iter().filter_map(|file| read(&file)) {
        for line in text.lines().filter(|line| !line.trim_start().starts_with(['#', ';', '['])) {
            match (line.split_once('='), settings.last_mut()) {
                (Some((key, value)), _) if !key.contains("://") => {
                    settings.push((key.trim().into(), value.trim().trim_matches('"').into()));
                }
                (_, Some((_, value))) if line.starts_with([' ', '\t']) => {
                    *value = format!("{value} {}", line.trim())
                }
                _ => {}
            }
        }
    }
    settings.into_iter().collect()
}
