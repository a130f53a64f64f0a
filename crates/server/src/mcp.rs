//! One sandbox as MCP tools. The model behind the client is not trusted, so no tool approves or widens.

use std::collections::VecDeque;
use std::sync::{Arc, mpsc};

use holdpen_manager::{Filter, Job, Manager, Sandbox, Sources, Within};
use holdpen_model::policy::Defaults;
use holdpen_model::{Context, Error, OrLog, Result, line};
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation, ListToolsResult,
    PaginatedRequestParams, ServerCapabilities, ServerConfig, Tool, ToolAnnotations,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::oneshot;
use tokio::task::spawn_blocking;

use crate::macros::params;
use crate::mcp_lines::{self, LONGEST_RESULT};
use crate::methods::{Call, ReadDir, ReadFile, WriteFile, entries_within};
use crate::service::Service;
use crate::shape;

/// A model's context is small, so a longer text keeps its start and its end.
const LONGEST_TEXT: usize = 100_000;
const MOST_LISTED: usize = 10_000;

pub enum McpSandbox {
    Existing(String),
    /// Without a name, it is destroyed when the client leaves.
    New {
        name: Option<String>,
        sources: Box<Sources>,
    },
}

params! {
    pub struct RunCommand {
        /// A shell line.
        command: String,
        /// The folder to start in: relative to the workspace, or absolute.
        cwd: Option<String>,
        /// In milliseconds. It cannot be longer than the sandbox's own.
        timeout: Option<u64>,
    }
    pub struct ReadLog {
        /// The last so many entries; 50 by default.
        limit: Option<u16>,
        /// Only what was refused.
        denied: Option<bool>,
    }
}

#[derive(Clone)]
struct Tools {
    service: Arc<Service>,
    sandbox: Arc<Sandbox>,
}

pub fn mcp(wanted: McpSandbox) -> Result<()> {
    let (finish, finished) = mpsc::channel();
    crate::signals::on_signal(finish.clone())?;
    let (manager, service) = (Manager::open()?, Service::start("*", Sources::default())?);
    let is_temporary = matches!(wanted, McpSandbox::New { name: None, .. });
    let sandbox = match wanted {
        McpSandbox::Existing(word) => manager.find_usable(&word)?,
        McpSandbox::New { name, sources } => {
            let number = u32::from_ne_bytes(holdpen_sys::random().cannot("draw a random number")?);
            let name = name.unwrap_or_else(|| format!("mcp-{number:08x}"));
            manager.owned_by("mcp").make(&name, Defaults::Workspace, *sources)?
        }
    };
    if is_temporary {
        service.make_temporary(&service.join(), &sandbox.id)?;
    }
    let tools = Tools { service: Arc::clone(&service), sandbox: Arc::new(sandbox) };
    let serving = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .cannot("start the server")
        .and_then(|runtime| {
            let transport = mcp_lines::start(Arc::clone(&service), runtime.handle().clone(), finish)?;
            crate::threads::spawn(move || {
                runtime.block_on(async {
                    // The error may quote the client's message, and with it a command line.
                    let started = tools.serve(transport).await.map_err(|_| "the handshake failed");
                    if let Some(running) = started.or_log("start MCP") {
                        running.waiting().await.or_log("serve MCP");
                    }
                });
                // A command may still be running, and the lines need the runtime until they are out.
                std::mem::forget(runtime);
            })
        });
    let _ = serving.is_ok().then(|| finished.recv());
    service.close();
    serving
}

fn tool<P: JsonSchema>(name: &'static str, only_reads: bool, description: &'static str) -> Tool {
    let schema = schemars::schema_for!(P).as_object().cloned().unwrap_or_default();
    Tool::new(name, description, schema).with_annotations(ToolAnnotations::new().read_only(only_reads))
}

impl ServerHandler for Tools {
    fn get_info(&self) -> ServerConfig {
        let files = &self.sandbox.policy.permissions.file_system;
        let instructions = format!(
            "Commands run in a holdpen sandbox, and start in the workspace {}. Writable: {}. Readable too: {}. \
             Hosts: {}. Only the user can change this.",
            self.sandbox.root_path,
            json!(files.write),
            json!(files.read),
            json!(self.sandbox.policy.permissions.network.allowed),
        );
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("holdpen", env!("CARGO_PKG_VERSION")))
            .with_instructions(instructions)
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(vec![
            tool::<RunCommand>(
                "run_command",
                false,
                "Run a shell line in the sandbox. Gives its exit code, its output and what it was refused.",
            ),
            tool::<ReadFile>("read_file", true, "Read a file in the workspace or in a granted folder."),
            tool::<WriteFile>(
                "write_file",
                false,
                "Create or replace a file in the workspace or in a writable folder.",
            ),
            tool::<ReadDir>("list_files", true, "List a folder."),
            tool::<ReadLog>("read_audit_log", true, "Read the latest entries of the sandbox's audit log."),
        ]))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let (tools, name, (started, command_id)) =
            (self.clone(), request.name.to_string(), oneshot::channel());
        let work = spawn_blocking(move || {
            tools.perform(&request.name, json!(request.arguments.unwrap_or_default()), started)
        });
        let outcome = tokio::select! {
            outcome = work => outcome.cannot("finish the call").flatten(),
            () = context.ct.cancelled() => {
                if let Ok(command) = command_id.await {
                    let Tools { service, sandbox } = self.clone();
                    spawn_blocking(move || service.with_manager(|manager| manager.kill(&sandbox.id, command, None)));
                }
                Err(Error::failed("it was cancelled"))
            }
        };
        match outcome {
            Ok(Some(result)) => Ok(result.into()),
            Ok(None) => Err(ErrorData::invalid_params(format!("there is no tool `{name}`"), None)),
            Err(error) => Ok(CallToolResult::error(vec![ContentBlock::text(error.message)]).into()),
        }
    }
}

fn parse<P: DeserializeOwned>(arguments: Value) -> Result<P> {
    serde_path_to_error::deserialize(arguments)
        .map_err(|error| Error::invalid(format!("bad arguments: {error}")))
}

impl Tools {
    fn perform(
        &self,
        name: &str,
        arguments: Value,
        started: oneshot::Sender<u64>,
    ) -> Result<Option<CallToolResult>> {
        self.service.with_manager(|manager| {
            let sandbox = manager.find_usable(&self.sandbox.id)?;
            let text = |text: String| CallToolResult::success(vec![ContentBlock::text(text)]);
            Ok(Some(match name {
                "run_command" => run(manager, &sandbox, parse(arguments)?, started)?,
                "read_file" => {
                    let call = Call::new(&self.service, None);
                    let content =
                        parse::<ReadFile>(arguments)?.perform(&call, manager, &sandbox, Within::Grants)?;
                    if shape::fitting(content.as_bytes(), LONGEST_RESULT) < content.len() {
                        return Err(Error::invalid(
                            "as JSON the file takes more than 8 MiB; read a part of it with a command, or a binary one as base64",
                        ));
                    }
                    text(content)
                }
                "write_file" => parse::<WriteFile>(arguments)?
                    .perform(manager, &sandbox, Within::Grants)
                    .map(|()| text("written".into()))?,
                "list_files" => {
                    let path = parse::<ReadDir>(arguments)?.path.unwrap_or_default();
                    let files = manager.read_dir(&sandbox, Within::Grants, path.as_ref())?;
                    if files.len() > MOST_LISTED {
                        return Err(Error::invalid(format!(
                            "the folder has {} entries; list a part of it with a command",
                            files.len()
                        )));
                    }
                    CallToolResult::structured(json!({ "files": files }))
                }
                "read_audit_log" => {
                    let ReadLog { limit, denied } = parse(arguments)?;
                    let (sandbox_id, limit) = (Some(sandbox.id), Some(limit.unwrap_or(50).min(1000).into()));
                    let filter =
                        Filter { sandbox_id, limit, denied_only: denied == Some(true), ..Filter::default() };
                    CallToolResult::structured(
                        json!({ "entries": entries_within(manager, LONGEST_RESULT / 4, filter)? }),
                    )
                }
                _ => return Ok(None),
            }))
        })
    }
}

fn run(
    manager: &Manager,
    sandbox: &Sandbox,
    asked: RunCommand,
    started: oneshot::Sender<u64>,
) -> Result<CallToolResult> {
    let timeout = asked.timeout.into_iter().chain(sandbox.policy.settings.timeout).min();
    let job = Job {
        argv: line::arguments(asked.command.as_ref()),
        cwd: asked.cwd.map(Into::into),
        timeout: Some(timeout),
        ..Job::default()
    };
    let execution = manager.start(sandbox, job)?;
    let _ = started.send(execution.command_id());
    let mut outputs = [Ends::default(), Ends::default()];
    let result = execution.follow(b"", |stream, bytes| outputs[stream as usize].push(bytes))?;
    let [stdout, stderr] = outputs.map(Ends::into_text);
    let mut reply = CallToolResult::structured(json!({
        "exitCode": result.exit_code,
        "stdout": stdout,
        "stderr": stderr,
        "timedOut": result.timed_out,
        "denials": result.denials,
        "alerts": result.alerts,
        "error": result.error,
    }));
    reply.is_error = Some(result.exit_code != 0);
    Ok(reply)
}

/// The start and the end of an output.
#[derive(Default)]
struct Ends {
    start: Vec<u8>,
    end: VecDeque<u8>,
    left_out: usize,
}

impl Ends {
    fn push(&mut self, bytes: &[u8]) {
        let (start, rest) = bytes.split_at(bytes.len().min(LONGEST_TEXT / 2 - self.start.len()));
        self.start.extend(start);
        self.end.extend(rest);
        self.left_out += self.end.drain(..self.end.len().saturating_sub(LONGEST_TEXT / 2)).len();
    }

    fn into_text(mut self) -> String {
        if self.left_out > 0 {
            self.start.extend(format!("\n[{} bytes left out]\n", self.left_out).bytes());
        }
        self.start.extend(self.end);
        String::from_utf8_lossy(&self.start).into_owned()
    }
}
