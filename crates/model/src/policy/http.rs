//! A rule on HTTP requests: `METHOD[|METHOD…] HOST[:PORT]/GLOB`.

use std::fmt;
use std::str::FromStr;

use super::HostRule;
use crate::text::{printable, serde_as_text};
use crate::{Error, Result};

const LONGEST: usize = 8 << 10;
/// Those of HTTP and WebDAV, and the one that caches add. A misspelt method would deny nothing.
const METHODS: &str = "GET HEAD POST PUT DELETE PATCH OPTIONS TRACE CONNECT QUERY PURGE PROPFIND PROPPATCH MKCOL COPY MOVE \
    LOCK UNLOCK REPORT SEARCH MERGE MKACTIVITY MKCALENDAR CHECKIN CHECKOUT ACL LINK UNLINK";

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct HttpRule {
    /// In upper case. None stands for all.
    methods: Vec<String>,
    pub host: HostRule,
    /// It starts with a slash.
    pub glob: String,
}

impl HttpRule {
    pub fn takes(&self, method: &str) -> bool {
        self.methods.is_empty() || self.methods.iter().any(|own| own.eq_ignore_ascii_case(method))
    }

    pub fn takes_all_of(&self, other: &Self) -> bool {
        self.methods.is_empty()
            || (!other.methods.is_empty() && other.methods.iter().all(|own| self.takes(own)))
    }
}

impl FromStr for HttpRule {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let unfit = |why: &str| {
            let text = printable(&text[..text.floor_char_boundary(200)]);
            Error::invalid(format!(
                "`{text}` is not an HTTP rule: {why}, such as 'GET|HEAD api.example.com/v1/**'"
            ))
        };
        let [methods, address] = text.split_whitespace().collect::<Vec<_>>()[..] else {
            return Err(unfit("write the methods, a space, and a host with a path"));
        };
        let is_method = |word: &str| METHODS.split_whitespace().any(|own| own.eq_ignore_ascii_case(word));
        if methods != "*" && !methods.split('|').all(is_method) {
            return Err(unfit("write * for all methods, or HTTP's own with | between them"));
        }
        if address.contains("://") {
            return Err(unfit("leave the scheme out"));
        }
        let (host, glob) =
            address.split_at(address.find('/').ok_or_else(|| unfit("add a path, or /** for all"))?);
        if glob.contains(['?', '#']) {
            return Err(unfit("a rule sees no query, so write only the path"));
        }
        if glob.len() > LONGEST || glob.contains(char::is_control) || glob.split('/').any(|name| name == "..")
        {
            return Err(unfit("write a plain path of at most 8 KiB"));
        }
        if glob.split('/').any(|name| name.contains("**") && name != "**") {
            return Err(unfit("** stands alone between slashes"));
        }
        if glob.contains(['{', '}']) || glob.contains("/:") {
            return Err(unfit("braces and :names are not expanded, so write * or one rule for each path"));
        }
        Ok(Self {
            methods: methods.split('|').filter(|word| *word != "*").map(str::to_ascii_uppercase).collect(),
            host: host.parse().map_err(|_| unfit("write a name, *.name or an address as its host"))?,
            glob: glob.into(),
        })
    }
}

impl fmt::Display for HttpRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let methods = if self.methods.is_empty() { "*".into() } else { self.methods.join("|") };
        write!(f, "{methods} {}{}", self.host, self.glob)
    }
}

serde_as_text!(HttpRule);
