//! `list`, `info`, `why` and `profiles`.

use std::ffi::OsStr;
use std::fmt::Display;

use holdpen_manager::{Backend, HostEnvironment, Isolation, Manager};
use holdpen_model::policy::{Ask, Profile, QuotaKind};
use holdpen_model::sandbox::{Sandbox, Status};
use holdpen_model::text::{encode, printable};
use holdpen_model::units::Unit;
use holdpen_model::{RawPath, Result};
use serde::Serialize;

use crate::print::{Printer, table};

#[derive(Serialize)]
struct Detailed<'a> {
    #[serde(flatten)]
    sandbox: &'a Sandbox,
    #[serde(rename = "containerId", skip_serializing_if = "Option::is_none")]
    container_id: Option<String>,
    #[serde(rename = "podName", skip_serializing_if = "Option::is_none")]
    pod_name: Option<String>,
    /// Unknown until its first command, unless one was asked for.
    isolation: Option<Isolation>,
    runtime: Vec<RawPath>,
    protected: Vec<RawPath>,
    guardrails: Vec<String>,
    warnings: Vec<String>,
}

pub fn list(manager: &Manager, status: Option<Status>, runs: bool, printer: Printer) -> Result<i32> {
    let mut sandboxes = manager.list_measured(runs || !printer.json)?;
    sandboxes.retain(|sandbox| runs || !sandbox.one_off || sandbox.status != Status::Destroyed);
    sandboxes.retain(|sandbox| status.is_none_or(|status| sandbox.status == status));

    printer.result(&sandboxes, || {
        let row = |sandbox: &Sandbox| {
            let (files, network) =
                (&sandbox.policy.permissions.file_system, &sandbox.policy.permissions.network);
            [
                sandbox.id.chars().take(8).collect(),
                sandbox.name.clone(),
                sandbox.status.to_string(),
                match sandbox.backend() {
                    Backend::None => "no wall".into(),
                    _ => format!(
                        "{} read, {} write, {} hosts",
                        files.read.len(),
                        files.write.len(),
                        network.allowed.len()
                    ),
                },
                Unit::Milliseconds.format(sandbox.resource_usage.cpu_time),
                Unit::Size(1).format(sandbox.resource_usage.peak_memory),
                Unit::Size(1).format(sandbox.resource_usage.storage),
                sandbox.created_at.to_string(),
            ]
        };
        table(
            ["ID", "NAME", "STATUS", "GRANTS", "CPU", "PEAK MEMORY", "STORAGE", "CREATED"],
            sandboxes.iter().map(row),
        )
    })
}

pub fn info(manager: &Manager, id: &str, printer: Printer) -> Result<i32> {
    let sandbox = manager.measured(&manager.find(id)?.id)?;
    let summary = if sandbox.backend() == Backend::None {
        Default::default()
    } else {
        manager.summarise_policy(&sandbox)?
    };
    let detailed = Detailed {
        sandbox: &sandbox,
        container_id: manager.container_id(&sandbox),
        pod_name: manager.pod_name(&sandbox),
        isolation: manager.isolation(&sandbox),
        runtime: summary.runtime,
        protected: summary.protected,
        guardrails: summary.guardrails,
        warnings: if sandbox.status == Status::Destroyed { Vec::new() } else { summary.warnings },
    };
    printer.result(&detailed, || describe(&detailed))
}

fn describe(detailed: &Detailed<'_>) -> String {
    fn each(list: &[impl Display]) -> Vec<String> {
        list.iter().map(ToString::to_string).collect()
    }
    fn line(list: &[impl Display]) -> Vec<String> {
        list.chunks(8).map(|chunk| each(chunk).join(", ")).collect()
    }
    let sandbox = detailed.sandbox;
    let (permissions, settings) = (&sandbox.policy.permissions, &sandbox.policy.settings);
    let (files, network) = (&permissions.file_system, &permissions.network);
    let ask = match &permissions.ask {
        Ask::Outside(on) => each(on.then_some("outside the policy").as_slice()),
        Ask::Types(types) => line(types),
    };
    let quotas = QuotaKind::ALL.map(|kind| {
        (
            format!("quota.{kind}"),
            each(sandbox.policy.quota.get(kind).map(|limit| kind.format(limit)).as_slice()),
        )
    });
    let summary = [
        ("id", each(&[&sandbox.id])),
        ("name", each(&[&sandbox.name])),
        ("status", each(&[sandbox.status])),
        ("owner", each(&[&sandbox.owner])),
        ("workspace", each(&[&sandbox.root_path])),
        ("backend", each(&[sandbox.backend()])),
        ("isolation", each(detailed.isolation.as_slice())),
        ("image", each(settings.placement.image.as_slice())),
        ("container", each(detailed.container_id.as_slice())),
        ("pod", each(detailed.pod_name.as_slice())),
        ("context", each(settings.placement.cluster.context.as_slice())),
        ("namespace", each(settings.placement.cluster.namespace.as_slice())),
        ("distribution", each(settings.placement.distribution.as_slice())),
        ("created", each(&[sandbox.created_at])),
        ("last used", each(&[sandbox.last_accessed_at])),
        ("timeout", each(settings.timeout.map(|timeout| Unit::Milliseconds.format(timeout)).as_slice())),
    ];
    let rules = [
        ("profiles", line(&settings.profiles)),
        ("fileSystem.read", each(&files.read)),
        ("fileSystem.write", each(&files.write)),
        ("fileSystem.denied", each(&files.denied)),
        ("fileSystem.unprotected", each(&files.unprotected)),
        ("network.allowed", each(&network.allowed)),
        ("network.denied", each(&network.denied)),
        ("network.hosts", each(&network.hosts)),
        (
            "network.publish",
            sandbox.ports.iter().map(|port| format!("{} at {}", port.port, port.url)).collect(),
        ),
        ("network.sockets", each(&network.sockets)),
        ("network.allowedHttp", each(&network.allowed_http)),
        ("network.deniedHttp", each(&network.denied_http)),
        ("network.foreignKeys", each(&network.foreign_keys)),
        ("secrets", each(&permissions.secrets)),
        ("hideLogin", each(permissions.hide_login.then_some(true).as_slice())),
        ("systemCalls.allowed", line(&permissions.system_calls.allowed)),
        ("systemCalls.denied", line(&permissions.system_calls.denied)),
        ("env", line(&permissions.env)),
        ("sshAgent", each(permissions.ssh_agent.then_some(true).as_slice())),
        ("gpu", each(permissions.gpu.then_some(true).as_slice())),
        ("devices", each(&permissions.devices)),
        ("ask", ask),
        ("explain", each(permissions.explain.then_some(true).as_slice())),
        (
            "approved",
            permissions.approved.iter().map(|given| format!("{} {}", given.kind, given.target)).collect(),
        ),
        ("audit", each(&[permissions.audit])),
        ("monitor", each(&[permissions.monitor])),
        (
            "thresholds",
            permissions
                .thresholds
                .0
                .iter()
                .map(|(key, value)| {
                    format!("{key}={}", value.map_or("none".into(), |value| value.to_string()))
                })
                .collect(),
        ),
        ("onAlert", settings.on_alert.iter().map(|hook| hook.line.clone()).collect()),
    ];
    let rules = rules.into_iter().filter(|_| sandbox.backend() != Backend::None);
    let found = [
        ("protected", each(&detailed.protected)),
        ("guardrails", each(&detailed.guardrails)),
        ("runtime", each(&detailed.runtime)),
        ("warnings", each(&detailed.warnings)),
    ];
    let owned = |(key, values): (&str, Vec<String>)| (key.to_owned(), values);
    let rows = summary.into_iter().chain(rules).map(owned).chain(quotas).chain(found.map(owned)).flat_map(
        |(key, values)| {
            let keys = [key].into_iter().chain(std::iter::repeat(String::new()));
            keys.zip(values).map(<[String; 2]>::from)
        },
    );
    table(["", ""], rows)
}

pub fn why(manager: &Manager, id: &str, kind: &str, target: &OsStr, printer: Printer) -> Result<i32> {
    let answer = manager.why(&manager.find(id)?, kind, &encode(target))?;
    printer.result(&answer, || {
        let hint = answer.hint.as_ref().map(|hint| format!("\nto allow it: {}", printable(hint)));
        let verdict = if answer.allowed { "allowed" } else { "denied" };
        format!("{verdict}: {}{}", printable(&answer.reason), hint.unwrap_or_default())
    })
}

pub fn profiles(name: Option<&str>, printer: Printer) -> Result<i32> {
    let host_env = HostEnvironment::of_this_process()?;
    if let Some(name) = name {
        let profile = host_env.profile(name)?;
        let paths =
            |label, paths: &[RawPath]| (label, paths.iter().map(RawPath::to_string).collect::<Vec<_>>());
        let rules = |table: &serde_json::Value| {
            table.as_object().into_iter().flatten().map(|(key, value)| format!("{key} = {value}")).collect()
        };
        let parts = [
            ("runs", profile.program.first().map(|_| profile.program.join(" ")).into_iter().collect()),
            ("hosts", profile.hosts.iter().map(ToString::to_string).collect()),
            paths("reads", &profile.read),
            paths("writes", &profile.write),
            paths("keeps", &profile.keep),
            paths("copies", &profile.copy),
            paths("protects", &profile.protect),
            ("follows", profile.endpoints.clone()),
            ("includes", profile.profiles.clone()),
            ("permissions", rules(&profile.permissions.text)),
            ("quota", rules(&profile.quota.text)),
            (
                "variables",
                profile.env.iter().map(|rule| rule.split('=').next().unwrap_or_default().into()).collect(),
            ),
        ];
        let rows = parts.into_iter().flat_map(|(label, values)| {
            [label]
                .into_iter()
                .chain(std::iter::repeat(""))
                .zip(values)
                .map(|(label, value)| [label.into(), value])
        });
        return printer
            .result(&profile, || format!("{}\n{}", printable(&profile.description), table(["", ""], rows)));
    }
    let all: Vec<Profile> =
        host_env.profile_names().iter().map(|name| host_env.profile(name)).collect::<Result<_>>()?;
    printer.result(&all, || {
        table(["NAME", "PURPOSE"], all.iter().map(|one| [one.name.clone(), one.description.clone()]))
    })
}
