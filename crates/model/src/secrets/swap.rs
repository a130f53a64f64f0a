//! Puts the real values into a request's credentials, and finds those that are not the user's.

use base64::Engine;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::{Deserialize, Serialize};

use super::head::{BASE64, Head, basic};
use super::placeholder::looks_like_a_key;
use super::{Origin, Secret};

/// Hosts echo other headers, so no secret goes into one unless its rule says so.
const HEADERS: &str = "authorization x-api-key api-key apikey x-goog-api-key private-token job-token deploy-token x-auth-token \
    x-auth-key x-access-token x-api-token x-vault-token x-nuget-apikey x-jfrog-art-api ocp-apim-subscription-key \
    x-functions-key x-subscription-token xi-api-key dd-api-key circle-token";
const QUERY_KEYS: &str =
    "api_key apikey api-key access_token private_token auth_token job_token subscription-key";
/// Google's APIs take their key as `key`, and others use that word for anything.
const SHORTEST_PLAIN_KEY: usize = 32;
/// The words that some services want as the password, where the key is the user.
const DUMMY_PASSWORDS: [&str; 5] = ["", "x", "X", "x-oauth-basic", "api_token"];
const LONGEST_SCHEME: usize = 20;
const IN_A_QUERY: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

/// For one request to one host.
pub struct Swap<'a> {
    /// Those that may go there, with only the destinations that cover it.
    pub secrets: &'a [Secret],
    pub own: &'a [String],
    pub is_own_cookie: &'a dyn Fn(&str) -> bool,
    pub takes_foreign: bool,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Swapped {
    /// Each replaces all of its name.
    pub headers: Vec<(String, String)>,
    pub query: Option<String>,
    /// The names of the secrets that were put in.
    pub used: Vec<String>,
    /// What a response must not show, each with what stands for it.
    pub masks: Vec<(String, String)>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Objection {
    /// With the place of the credential.
    Foreign(String),
    Twice(String),
}

fn lists(list: &str, word: &str) -> bool {
    list.split_whitespace().any(|own| own.eq_ignore_ascii_case(word))
}

/// Such as `Bearer ` or `Token token=""`, which leaves no room for a key.
fn is_scheme(text: &str) -> bool {
    text.len() <= LONGEST_SCHEME && text.chars().all(|c| c.is_ascii_alphabetic() || " -_=\"".contains(c))
}

impl Swap<'_> {
    pub fn apply(&self, head: &Head) -> Result<Swapped, Objection> {
        let masks = self.secrets.iter().map(|secret| (secret.value.clone(), secret.placeholder.text.clone()));
        let mut swapped = Swapped { masks: masks.collect(), ..Swapped::default() };
        for (name, value) in head.headers.iter().filter(|(name, _)| name != "cookie") {
            self.header(head, name, value, &mut swapped)?;
        }
        self.cookies(head, &mut swapped)?;
        if let Some(query) = &head.query {
            let pairs = query.split('&').map(|pair| self.query_pair(pair, &mut swapped));
            swapped.query = Some(pairs.collect::<Result<Vec<_>, _>>()?.join("&")).filter(|new| new != query);
        }
        if head.values("authorization").next().is_none() {
            self.add_login(head, &mut swapped);
        }
        Ok(swapped)
    }

    fn for_header<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a Secret> + Clone {
        let is_named =
            move |secret: &Secret| secret.destinations.iter().any(|to| to.header.as_deref() == Some(name));
        self.secrets.iter().filter(move |secret| lists(HEADERS, name) || is_named(secret))
    }

    fn header(&self, head: &Head, name: &str, value: &str, swapped: &mut Swapped) -> Result<(), Objection> {
        let (secrets, place) = (self.for_header(name), || format!("the header {name}"));
        // Browsers can set no header on a WebSocket, so some APIs take a key as a protocol's name.
        let is_protocol = name == "sec-websocket-protocol"
            && ["api-key", "token", "bearer"].iter().any(|word| value.contains(word));
        // CGI reads both spellings alike.
        if secrets.clone().next().is_none() && !lists(HEADERS, &name.replace('_', "-")) && !is_protocol {
            return Ok(());
        }
        if head.values(name).count() > 1 {
            return Err(Objection::Twice(name.into()));
        }
        for secret in secrets {
            if let Some((real, mask)) = self.with_value(value, secret) {
                swapped.headers.push((name.into(), real));
                swapped.masks.extend(mask);
                swapped.used.push(secret.name.clone());
                return Ok(());
            }
        }
        let login = basic(value);
        let is_own = match login.as_ref().and_then(|login| login.split_once(':')) {
            Some((user, password)) if DUMMY_PASSWORDS.contains(&password) => self.is_own(user),
            Some((user, password)) => self.is_own(password) && !looks_like_a_key(user),
            None => value.eq_ignore_ascii_case("bearer"),
        };
        let token = value
            .split_once(' ')
            .filter(|(scheme, _)| is_scheme(scheme))
            .map_or(value, |(_, token)| token.trim());
        self.demand(is_own || self.is_own(token), place)
    }

    /// Also the mask for a value that is encoded.
    fn with_value(&self, value: &str, secret: &Secret) -> Option<(String, Option<(String, String)>)> {
        if let Some((before, after)) = secret.placeholder.around(value) {
            return is_scheme(&[before, after].concat())
                .then(|| (format!("{before}{}{after}", secret.value), None));
        }
        let login = basic(value)?;
        let real = match secret.placeholder.around(&login)? {
            (user, "") if user.strip_suffix(':').is_some_and(|user| !looks_like_a_key(user)) => {
                [user, &secret.value].concat()
            }
            ("", rest) if DUMMY_PASSWORDS.contains(&rest.strip_prefix(':').unwrap_or(rest)) => {
                [&secret.value, rest].concat()
            }
            _ => return None,
        };
        let real = BASE64.encode(real);
        Some((format!("Basic {real}"), Some((real, BASE64.encode(login)))))
    }

    fn cookies(&self, head: &Head, swapped: &mut Swapped) -> Result<(), Objection> {
        let (mut pairs, used) = (Vec::new(), swapped.used.len());
        for pair in head.values("cookie").flat_map(|all| all.split(';')).map(str::trim) {
            let (name, value) = pair.split_once('=').unwrap_or(("", pair));
            match self.for_header("cookie").find(|secret| secret.placeholder.around(value) == Some(("", "")))
            {
                Some(secret) => {
                    pairs.push(format!("{name}={}", secret.value));
                    swapped.used.push(secret.name.clone());
                }
                None => {
                    self.demand((self.is_own_cookie)(pair) || self.is_own(value), || {
                        format!("the cookie `{name:.32}`, which the host has not set")
                    })?;
                    pairs.push(pair.into());
                }
            }
        }
        swapped.headers.extend((swapped.used.len() > used).then(|| ("cookie".into(), pairs.join("; "))));
        Ok(())
    }

    fn query_pair(&self, pair: &str, swapped: &mut Swapped) -> Result<String, Objection> {
        let Some((written, value)) = pair.split_once('=') else { return Ok(pair.into()) };
        let [key, value] = [written, value].map(|text| percent_decode_str(text).decode_utf8_lossy());
        let is_named =
            |secret: &&Secret| secret.destinations.iter().any(|to| to.query_key.as_deref() == Some(&key));
        let mut named = self.secrets.iter().filter(is_named);
        if let Some(secret) = named.clone().find(|secret| secret.placeholder.around(&value) == Some(("", "")))
        {
            let real = utf8_percent_encode(&secret.value, IN_A_QUERY).to_string();
            swapped.masks.push((real.clone(), secret.placeholder.text.clone()));
            swapped.used.push(secret.name.clone());
            return Ok(format!("{written}={real}"));
        }
        let is_plain_key = key.trim_start_matches('$') == "key"
            && value.len() >= SHORTEST_PLAIN_KEY
            && looks_like_a_key(&value);
        let is_credential = named.next().is_some() || lists(QUERY_KEYS, &key) || is_plain_key;
        self.demand(!is_credential || self.is_own(&value), || format!("the query key {key}"))
            .map(|()| pair.into())
    }

    /// Of several for one host, that with the longest path.
    fn add_login(&self, head: &Head, swapped: &mut Swapped) {
        let logins = self.secrets.iter().filter_map(|secret| match &secret.origin {
            Origin::Registry { path, scheme } if head.path.starts_with(path) => {
                Some((path.len(), scheme, secret))
            }
            _ => None,
        });
        if let Some((_, scheme, secret)) = logins.max_by_key(|(length, ..)| *length) {
            swapped.headers.push(("authorization".into(), format!("{scheme}{}", secret.value)));
            swapped.used.push(secret.name.clone());
        }
    }

    /// A placeholder in a place where it is not replaced opens nobody's account.
    fn is_own(&self, credential: &str) -> bool {
        let is_of = |secret: &Secret| secret.value == credential || secret.placeholder.text == credential;
        credential.is_empty()
            || self.secrets.iter().any(is_of)
            || self.own.iter().any(|text| text.contains(credential))
    }

    fn demand(&self, is_own: bool, place: impl FnOnce() -> String) -> Result<(), Objection> {
        if is_own || self.takes_foreign { Ok(()) } else { Err(Objection::Foreign(place())) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const REAL: &str = "ghp_RealRealRealRealRealReal01";
    const FOREIGN: &str = "ghp_OtherOtherOtherOtherOther1";

    /// `P` stands for the placeholder, `R` for its value, `F` for a foreign key, and brackets for base64.
    fn apply(to: &str, header: &str, query: &str) -> Result<String, Objection> {
        let secrets = [Secret::new("KEY", REAL.into(), vec![to.parse().unwrap()], Origin::Rule)];
        let spelt = |text: &str| {
            let text =
                text.replace('F', FOREIGN).replace('R', REAL).replace('P', &secrets[0].placeholder.text);
            text.split_once('[').map_or(text.clone(), |(start, rest)| {
                format!("{start}{}", BASE64.encode(rest.trim_end_matches(']')))
            })
        };
        let headers = header
            .lines()
            .map(|line| line.split_once(": ").unwrap())
            .map(|(name, value)| (name.into(), spelt(value)));
        let head = Head { headers: headers.collect(), query: Some(spelt(query)), ..Head::default() };
        let swap = Swap {
            secrets: &secrets,
            own: &["mine-1234".into()],
            is_own_cookie: &|pair| pair == "set=1",
            takes_foreign: false,
        };
        let changed = swap.apply(&head)?;
        let values = changed.headers.iter().map(|(_, value)| basic(value).unwrap_or(value.clone()));
        Ok(values.chain(changed.query).collect::<String>().replace(REAL, "R"))
    }

    #[test]
    fn the_value_goes_only_where_credentials_go() {
        for (to, header, query, sent) in [
            ("a.test", "authorization: Bearer P", "", "Bearer R"),
            ("a.test", "authorization: Token token=\"P\"", "", "Token token=\"R\""),
            ("a.test", "x-api-key: P\nuser-agent: P", "key=P&q=P", "R"),
            ("a.test", "authorization: Basic [x-access-token:P]", "", "x-access-token:R"),
            ("a.test", "authorization: basic [P:]", "", "R:"),
            ("a.test?sig", "", "a=1&sig=P", "a=1&sig=R"),
            ("a.test#X-Own", "x-own: P", "", "R"),
            ("a.test#Cookie", "cookie: set=1\ncookie: id=P", "", "set=1; id=R"),
            ("a.test", "authorization: Bearer mine-1234\ncookie: set=1\nx-api-key: R", "key=colour", ""),
        ] {
            assert_eq!(apply(to, header, query).as_deref(), Ok(sent), "{header}");
        }
    }

    #[test]
    fn a_foreign_key_is_found_also_beside_the_users() {
        for (header, query) in [
            ("authorization: Bearer F", ""),
            ("authorization: Bearer F, Bearer P", ""),
            ("authorization: Bearer P\nx-api-key: F", ""),
            ("authorization: Bearer P\nauthorization: Bearer P", ""),
            ("authorization: Basic [F:P]", ""),
            ("authorization: Basic [P:F]", ""),
            ("authorization: Basic [bob:pw]", ""),
            ("x_api_key: F", ""),
            ("cookie: set=1; session=F", ""),
            ("sec-websocket-protocol: realtime, openai-insecure-api-key.F", ""),
            ("x-api-key: P", "access%5ftoken=F"),
            ("", "key=AIzaOtherOtherOtherOtherOtherOtherOthe1"),
        ] {
            assert!(apply("a.test", header, query).is_err(), "{header} {query}");
        }
    }
}
