//! The logins in the user's settings of package tools. The gateway adds one to the requests that a `:read` profile allows.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use holdpen_model::RawString;
use holdpen_model::policy::{Destination, Host, HostRule};
use holdpen_model::secrets::{Interception, Origin, Secret};
use percent_encoding::percent_decode_str;
use url::Url;

use crate::HostEnvironment;
use crate::registries::read;

const BASIC: &str = "Basic ";

impl HostEnvironment {
    pub(super) fn take_registry_logins(&self, profiles: &[String], found: &mut Interception) {
        for profile in profiles.iter().filter_map(|name| name.strip_suffix(":read")) {
            // The command's own files must not send a login elsewhere, so these come from the user's settings alone.
            for address in self.registries(&[profile]).addresses {
                let (user, password) = (address.username(), address.password().unwrap_or_default());
                let own = (!user.is_empty())
                    .then(|| percent_decode_str(&format!("{user}:{password}")).collect::<Vec<u8>>());
                let login = own.or_else(|| {
                    self.netrc_login(address.host_str()?).filter(|_| matches!(profile, "pypi" | "go"))
                });
                found.secrets.extend(
                    login.and_then(|login| secret(profile, &address, BASIC, BASE64_STANDARD.encode(login))),
                );
            }
            match profile {
                "npm" => self.take_npm_tokens(found),
                "crates" => self.take_cargo_tokens(found),
                _ => {}
            }
        }
    }

    fn take_npm_tokens(&self, found: &mut Interception) {
        let settings = self.npm_settings();
        let value = |key: &str| {
            let text = settings.get(key)?;
            match text.strip_prefix("${").and_then(|rest| rest.strip_suffix('}')) {
                Some(name) => Some(self.variable(name)?.to_str()?.to_owned()),
                None => Some(text.clone()),
            }
        };
        let login = |key: &String| {
            let (place, kind) = key.strip_prefix("//")?.rsplit_once(':')?;
            let (scheme, value) = match kind {
                "_authToken" => ("Bearer ", value(key)?),
                "_auth" => (BASIC, value(key)?),
                "_password" => {
                    let (user, password) =
                        (value(&format!("//{place}:username"))?, BASE64_STANDARD.decode(value(key)?).ok()?);
                    (BASIC, BASE64_STANDARD.encode([user.as_bytes(), b":", &password].concat()))
                }
                _ => return None,
            };
            secret("npm", &Url::parse(&format!("https://{place}")).ok()?, scheme, value)
        };
        found.secrets.extend(settings.keys().filter_map(login));
    }

    /// Cargo wants a token of its own before it asks a registry that needs one.
    fn take_cargo_tokens(&self, found: &mut Interception) {
        let (settings, saved) = (self.cargo_settings("config"), self.cargo_settings("credentials"));
        for (name, table) in settings.get("registries").and_then(toml::Value::as_table).into_iter().flatten()
        {
            let start = format!("CARGO_REGISTRIES_{}", name.to_uppercase().replace('-', "_"));
            let login = || {
                let own = self.variable(&format!("{start}_TOKEN")).and_then(|token| token.to_str());
                let token = own
                    .or_else(|| saved.get("registries")?.get(name)?.get("token")?.as_str())
                    .or_else(|| table.get("token")?.as_str());
                let index = table.get("index")?.as_str()?.strip_prefix("sparse+")?;
                secret(&format!("cargo {name}"), &Url::parse(index).ok()?, "", token?.into())
            };
            if let Some(secret) = login() {
                found.variables.insert(format!("{start}_TOKEN"), RawString::new(&secret.placeholder.text));
                found.variables.insert(format!("{start}_CREDENTIAL_PROVIDER"), RawString::new("cargo:token"));
                found.secrets.push(secret);
            }
        }
    }

    fn netrc_login(&self, host: &str) -> Option<Vec<u8>> {
        let text =
            read(&self.variable("NETRC").map_or_else(|| self.folders.home.join(".netrc"), Into::into))?;
        let words: Vec<&str> = text
            .lines()
            .filter(|line| !line.trim_start().starts_with('#'))
            .flat_map(str::split_whitespace)
            .collect();
        let entry = words
            .split(|word| ["machine", "default"].contains(word))
            .find(|entry| entry.first() == Some(&host))?;
        let field = |name: &str| {
            entry[1..].chunks_exact(2).find(|pair| pair[0] == name).map(|pair| pair[1].trim_matches('"'))
        };
        Some(format!("{}:{}", field("login")?, field("password")?).into_bytes())
    }
}

fn secret(tool: &str, address: &Url, scheme: &str, value: String) -> Option<Secret> {
    let (host, port) = Host::parse_address(address.as_str()).ok().filter(|_| address.scheme() == "https")?;
    // An index of Python packages has its files beside its `simple` folder.
    let path = address.path().trim_end_matches('/').trim_end_matches("/simple").trim_end_matches("/+simple");
    let (name, origin) = (
        format!("{tool} login for {host}{path}"),
        Origin::Registry { path: format!("{path}/"), scheme: scheme.into() },
    );
    let is_sound = !value.is_empty() && !value.contains(char::is_control);
    is_sound.then(|| Secret::new(&name, value, vec![Destination::of(HostRule::only(host, port))], origin))
}
