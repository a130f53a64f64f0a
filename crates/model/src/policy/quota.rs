//! Limits on what a sandbox may use.

use std::collections::BTreeMap;
use std::fmt;

use serde::de::{self, DeserializeSeed, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::text::keywords;
use crate::units::Unit;

/// `None` is no limit.
pub type Limit = Option<u64>;

keywords!(QuotaKind, "a quota key" {
    CpuTime = "cpuTime",
    CpuRate = "cpu",
    Memory = "memory",
    Storage = "storage",
    Bandwidth = "bandwidth",
    Connections = "network",
    Processes = "processes",
    Audit = "audit",
});

impl QuotaKind {
    pub const ALL: [Self; 8] = [
        Self::CpuTime,
        Self::CpuRate,
        Self::Memory,
        Self::Storage,
        Self::Bandwidth,
        Self::Connections,
        Self::Processes,
        Self::Audit,
    ];

    /// How a value is read as a key. Flags scale bare sizes differently.
    pub fn unit(self) -> Unit {
        match self {
            Self::CpuTime => Unit::Milliseconds,
            Self::Memory | Self::Storage | Self::Bandwidth | Self::Audit => Unit::Size(1),
            Self::CpuRate | Self::Connections | Self::Processes => Unit::Count,
        }
    }

    pub fn format(self, value: u64) -> String {
        let suffix = match self {
            Self::CpuRate => "%",
            Self::Bandwidth => "/s",
            _ => "",
        };
        self.unit().format(value) + suffix
    }

    pub fn flag(self) -> &'static str {
        match self {
            Self::CpuTime => "--cpu",
            Self::CpuRate => "--cpu-percent",
            Self::Memory => "--memory",
            Self::Storage => "--storage",
            Self::Bandwidth => "--network",
            Self::Connections => "--requests",
            Self::Processes => "--processes",
            Self::Audit => "--audit-size",
        }
    }

    /// The word for it in messages and in the log.
    pub fn label(self) -> &'static str {
        if self == Self::CpuTime { "cpu" } else { self.word() }
    }

    pub fn breach(self, limit: u64, used: u64) -> String {
        let (label, flag, limit, used) = (self.label(), self.flag(), self.format(limit), self.format(used));
        format!("Quota exceeded: {label} (limit {limit}, used {used}); raise it with {flag}")
    }

    pub fn warning(self, limit: u64, used: u64) -> String {
        let (label, flag, limit, used) = (self.label(), self.flag(), self.format(limit), self.format(used));
        format!("80% of the {label} quota is used ({used} of {limit}); raise it with {flag}")
    }

    /// Whether it adds up over the sandbox's life, until a reset.
    pub fn is_lifetime(self) -> bool {
        matches!(self, Self::CpuTime | Self::Storage | Self::Connections)
    }
}

keywords!(Holder, "what holds a limit" {
    CgroupV1 = "cgroup-v1",
    CgroupV2 = "cgroup-v2",
    Rlimit = "rlimit",
    Sampled = "sampled",
    Gateway = "gateway",
    Log = "log",
    NotEnforced = "not enforced",
});

impl Holder {
    /// With how closely it holds that limit.
    pub fn describe(self, kind: QuotaKind) -> String {
        let closeness = match (self, kind) {
            (Self::NotEnforced, _) => return self.to_string(),
            (Self::Sampled, QuotaKind::CpuRate) => "by pausing, within 15%",
            (_, QuotaKind::Bandwidth) => "within 15%",
            (_, QuotaKind::CpuTime) => "within about 100 ms",
            (Self::Sampled, QuotaKind::Processes) => "ends the commands, where others refuse the fork",
            (Self::Sampled, _) => "within about 64 MiB",
            (Self::Log, _) => "within one batch",
            _ => "exact",
        };
        format!("{self}: {closeness}")
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Quota([Limit; QuotaKind::ALL.len()]);

impl Quota {
    pub fn get(&self, kind: QuotaKind) -> Limit {
        self.0[kind as usize]
    }

    pub fn set(&mut self, kind: QuotaKind, limit: Limit) {
        self.0[kind as usize] = limit;
    }

    pub fn apply(&mut self, layer: &QuotaLayer) {
        layer.0.iter().for_each(|(kind, limit)| self.set(*kind, *limit));
    }
}

crate::text::schema_as!(Quota, { "type": "object", "additionalProperties": { "type": ["integer", "null"] } });
crate::text::schema_as!(QuotaLayer, {
    "type": "object",
    "propertyNames": { "enum": QuotaKind::WORDS },
    "additionalProperties": { "type": ["number", "string", "null"] },
});

impl Serialize for Quota {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(QuotaKind::ALL.map(|kind| (kind, self.get(kind))))
    }
}

impl<'de> Deserialize<'de> for Quota {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut quota = Self::default();
        quota.apply(&QuotaLayer::deserialize(deserializer)?);
        Ok(quota)
    }
}

/// The limits that one source names.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct QuotaLayer(pub BTreeMap<QuotaKind, Limit>);

impl<'de> Deserialize<'de> for QuotaLayer {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for QuotaLayer {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a table of limits")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(kind) = map.next_key::<QuotaKind>()? {
            if self.0.insert(kind, map.next_value_seed(LimitIn(kind.unit()))?).is_some() {
                return Err(de::Error::duplicate_field(kind.word()));
            }
        }
        Ok(self)
    }
}

struct LimitIn(Unit);

impl<'de> DeserializeSeed<'de> for LimitIn {
    type Value = Limit;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Limit, D::Error> {
        match serde_json::Value::deserialize(deserializer)? {
            serde_json::Value::Null => Ok(None),
            serde_json::Value::String(text) => self.0.parse_limit(&text).map_err(de::Error::custom),
            other => self.0.parse_limit(&other.to_string()).map_err(de::Error::custom),
        }
    }
}
