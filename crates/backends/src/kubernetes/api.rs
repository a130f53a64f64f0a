//! The cluster's API, by way of `kubectl`, which knows every kind of login.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use holdpen_model::backend::{Backend, Cluster};
use holdpen_model::policy::Policy;
use holdpen_model::text::printable;
use holdpen_model::{Context, Error, ErrorCode, OrLog, Result};
use serde_json::Value;

use crate::launcher::Tool;
use crate::wire::spawn;

pub const PROGRAM: &str = "kubectl";
/// `--request-timeout` would keep kubectl from using a pod's own account, so it is timed from here.
const PATIENCE: Duration = Duration::from_secs(20);
const UPLOAD_TIME: Duration = Duration::from_secs(300);
const OWN_NAMESPACE: &str = "/var/run/secrets/kubernetes.io/serviceaccount/namespace";

pub const PODS: &str = "pods";
pub const CLAIMS: &str = "persistentvolumeclaims";

pub struct Api {
    tool: Tool,
    pub cluster: Cluster,
}

/// Each state of one object, as it changes. `null` says that it is gone.
pub struct Watch {
    child: Child,
    pub states: mpsc::Receiver<Value>,
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.child.kill().or_log("kill kubectl");
        self.child.wait().or_log("wait for kubectl");
    }
}

impl Api {
    pub fn of(policy: &Policy, cluster: &Cluster) -> Result<Self> {
        Ok(Self { tool: Tool::find(PROGRAM, policy)?, cluster: cluster.clone() })
    }

    /// Names the cluster that is the user's now, so that a later `use-context` moves nothing.
    pub fn pin(mut self) -> Result<Cluster> {
        let files = std::env::var_os("KUBECONFIG").unwrap_or_default();
        let files = std::env::split_paths(&files).filter_map(|file| std::path::absolute(file).ok());
        self.cluster.kubeconfig = files.map(holdpen_model::RawPath).collect();
        let (namespace, is_in_a_pod) =
            (std::fs::read_to_string(OWN_NAMESPACE).ok(), std::env::var_os("KUBERNETES_SERVICE_HOST"));
        let usual = match self.ask(&["config", "view", "--minify", "--output", "json"], b"") {
            Ok(settings) => {
                self.cluster.context = settings["current-context"].as_str().map(str::to_owned);
                settings["contexts"][0]["context"]["namespace"].as_str().map(str::to_owned)
            }
            Err(_) if namespace.is_some() && is_in_a_pod.is_some() => namespace,
            Err(cause) => {
                return Err(Error::unavailable(format!(
                    "there is no cluster; set KUBECONFIG, or `kubectl config use-context` ({}). {cause}",
                    crate::alternatives(Backend::Kubernetes)
                )));
            }
        };
        self.cluster.namespace.get_or_insert(usual.unwrap_or("default".into()));
        self.cluster.check()?;
        // So that nothing is made where nothing could be removed.
        [PODS, CLAIMS].into_iter().try_for_each(|kind| self.find(kind, "holdpen").map(drop))?;
        Ok(self.cluster)
    }

    pub fn namespace(&self) -> &str {
        self.cluster.namespace.as_deref().unwrap_or("default")
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command =
            self.tool.command(self.cluster.context.iter().map(|context| format!("--context={context}")));
        let files = std::env::join_paths(self.cluster.kubeconfig.iter().map(|file| &file.0));
        // A user's own defaults for kubectl could add a prompt or a flag.
        command.args(arguments).env("KUBECONFIG", files.unwrap_or_default()).env("KUBERC", "off");
        command
    }

    pub fn exec(&self, pod: &str, container: &str, words: &[&str]) -> Command {
        let start = [
            "exec",
            "--stdin",
            "--quiet",
            "--namespace",
            self.namespace(),
            "--container",
            container,
            pod,
            "--",
        ];
        self.command(&[&start, words].concat())
    }

    pub fn upload(&self, pod: &str, container: &str, words: &[&str], file: File) -> Result<()> {
        finish(self.exec(pod, container, words), file, UPLOAD_TIME).map(drop)
    }

    fn ask(&self, arguments: &[&str], body: &[u8]) -> Result<Value> {
        let said = finish(self.command(arguments), io::Cursor::new(body.to_vec()), PATIENCE)?;
        serde_json::from_slice(&said).cannot_as(ErrorCode::SandboxUnavailable, "read the cluster's answer")
    }

    fn address(&self, rest: &str) -> String {
        format!("/api/v1/namespaces/{}/{rest}", self.namespace())
    }

    /// `selector` is a query's one parameter.
    pub fn list(&self, kind: &str, selector: &str) -> Result<Vec<Value>> {
        let mut list = self.ask(&["get", "--raw", &self.address(&format!("{kind}?{selector}"))], b"")?;
        Ok(list["items"].as_array_mut().map(std::mem::take).unwrap_or_default())
    }

    pub fn find(&self, kind: &str, name: &str) -> Result<Option<Value>> {
        Ok(self.list(kind, &format!("fieldSelector=metadata.name={name}"))?.pop())
    }

    pub fn create(&self, kind: &str, object: &Value) -> Result<Value> {
        self.ask(&["create", "--raw", &self.address(kind), "--filename", "-"], object.to_string().as_bytes())
    }

    /// Only this very object, and not another that has taken its name.
    pub fn delete(&self, kind: &str, object: &Value) -> Result<()> {
        let (name, uid) = (text(&object["metadata"]["name"]), &object["metadata"]["uid"]);
        let options = serde_json::json!({ "kind": "DeleteOptions", "apiVersion": "v1", "preconditions": { "uid": uid } });
        let address = self.address(&format!("{kind}/{name}"));
        match self.ask(&["delete", "--raw", &address, "--filename", "-"], options.to_string().as_bytes()) {
            Err(error) if self.find(kind, name)?.is_some_and(|now| now["metadata"]["uid"] == *uid) => {
                Err(error)
            }
            _ => Ok(()),
        }
    }

    /// From the state that `object` shows.
    pub fn watch(&self, kind: &str, object: &Value, time: Duration) -> Result<Watch> {
        let [name, version] = ["name", "resourceVersion"].map(|key| text(&object["metadata"][key]));
        let query = format!(
            "watch=1&timeoutSeconds={}&resourceVersion={version}&fieldSelector=metadata.name={name}",
            time.as_secs()
        );
        let mut command = self.command(&["get", "--raw", &self.address(&format!("{kind}?{query}"))]);
        let mut child = start(command.stdout(Stdio::piped()).stderr(Stdio::null()))?;
        let (output, (sender, states)) = (child.stdout.take(), mpsc::channel());
        let watch = Watch { child, states };
        let hear = move || {
            let events = serde_json::Deserializer::from_reader(BufReader::new(output?)).into_iter::<Value>();
            events.map_while(Result::ok).take_while(|event| event["type"] != "ERROR").try_for_each(
                |mut event| {
                    sender
                        .send(if event["type"] == "DELETED" { Value::Null } else { event["object"].take() })
                        .ok()
                },
            )
        };
        spawn(move || _ = hear()).cannot("start a thread").map(|()| watch)
    }
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn start(command: &mut Command) -> Result<Child> {
    command.spawn().cannot_as(ErrorCode::SandboxUnavailable, "start kubectl")
}

/// What it prints, if it succeeds in time.
fn finish(mut command: Command, mut input: impl Read + Send + 'static, time: Duration) -> Result<Vec<u8>> {
    let mut child = start(command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()))?;
    let (feed, (sender, heard)) = (child.stdin.take(), mpsc::channel());
    let listen = |index: usize, source: Option<Box<dyn Read + Send>>| {
        let (sender, mut bytes) = (sender.clone(), Vec::new());
        spawn(move || {
            source.map(|mut source| source.read_to_end(&mut bytes).or_log("read from kubectl"));
            let _ = sender.send((index, bytes));
        })
    };
    let threads =
        spawn(move || _ = feed.map(|mut feed| io::copy(&mut input, &mut feed).or_log("write to kubectl")))
            .and_then(|()| listen(0, child.stdout.take().map(|end| Box::new(end) as _)))
            .and_then(|()| listen(1, child.stderr.take().map(|end| Box::new(end) as _)));
    let mut said = [Vec::new(), Vec::new()];
    let has_ended = threads.is_ok()
        && (0..2).all(|_| heard.recv_timeout(time).map(|(index, bytes)| said[index] = bytes).is_ok());
    if !has_ended {
        child.kill().or_log("kill kubectl");
    }
    let [output, errors] = said;
    match child.wait() {
        Ok(status) if has_ended && status.success() => Ok(output),
        _ if !has_ended => Err(Error::unavailable(format!(
            "the cluster does not answer within {} s; check it with `kubectl cluster-info`",
            time.as_secs()
        ))),
        _ => {
            let errors = String::from_utf8_lossy(&errors);
            let last = errors.lines().rfind(|line| !line.trim().is_empty()).unwrap_or_default();
            let fix = if last.contains("cannot ") && last.contains("Forbidden") {
                "; holdpen needs the rights of its Role, in docs/kubernetes.md"
            } else {
                ""
            };
            Err(Error::unavailable(format!("kubectl says: {}{fix}", printable(last))))
        }
    }
}
