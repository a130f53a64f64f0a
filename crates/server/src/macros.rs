//! Declares the types of params and results, with the serde and schema attributes that all of them share.

/// Declares params. A key that is not known is an error, since it may be a rule that was misspelt.
macro_rules! params {
    ($($(#[$note:meta])* pub struct $name:ident { $($fields:tt)* })+) => {$(
        $(#[$note])*
        #[derive(serde::Deserialize, schemars::JsonSchema)]
        #[serde(rename_all = "camelCase", deny_unknown_fields)]
        pub struct $name { $($fields)* }
    )+};
}

macro_rules! results {
    ($($(#[$note:meta])* pub struct $name:ident { $($fields:tt)* })+) => {$(
        $(#[$note])*
        #[derive(serde::Serialize, schemars::JsonSchema)]
        #[serde(rename_all = "camelCase")]
        pub struct $name { $($fields)* }
    )+};
}
pub(crate) use {params, results};
