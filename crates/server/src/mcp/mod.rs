//! One sandbox as MCP tools. The model behind the client is not trusted, so no tool approves or widens.

mod commands;
mod files;
mod lines;

use std::sync::{Arc, mpsc};
use std::time::Duration;

use holdpen_manager::{Filter, Manager, Sandbox, Sources};
use holdpen_model::policy::Defaults;
use holdpen_model::{Context, Error, OrLog, Result};
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation, ListToolsResult,
    PaginatedRequestParams, ProgressNotificationParam, ServerCapabilities, ServerConfig, Tool,
    ToolAnnotations,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::oneshot;
use tokio::task::spawn_blocking;

use crate::macros::params;
use crate::methods::{WriteFile, entries_within};
use crate::service::Service;
use lines::LONGEST_RESULT;

/// A model's context is small.
const LONGEST_TEXT: usize = 100_000;
/// The official client gives up after 60 s without progress.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(2);

pub enum McpSandbox {
    Existing(String),
    /// Without a name, it is destroyed when the client leaves.
    New {
        name: Option<String>,
        sources: Box<Sources>,
    },
}

params! {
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
    offsets: Arc<commands::Offsets>,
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
    let tools = Tools { service: Arc::clone(&service), sandbox: Arc::new(sandbox), offsets: Arc::default() };
    let serving = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .cannot("start the server")
        .and_then(|runtime| {
            let transport = lines::start(Arc::clone(&service), runtime.handle().clone(), finish)?;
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
             Hosts: {}. Only the user can change this. {}",
            self.sandbox.root_path,
            json!(files.write),
            json!(files.read),
            json!(self.sandbox.policy.permissions.network.allowed),
            commands::published(&self.sandbox).join(" "),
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
            tool::<commands::Run>(
                "run_command",
                false,
                "Run a shell line in the sandbox, and wait for it. Gives its exit code, its output and what it was refused.",
            ),
            tool::<files::Read>(
                "read_file",
                true,
                "Read text by lines, or see an image, in the workspace, /tmp or a granted folder.",
            ),
            tool::<WriteFile>(
                "write_file",
                false,
                "Create or replace a file in the workspace or in a writable folder.",
            ),
            tool::<files::List>("list_files", true, "List a folder."),
            tool::<ReadLog>("read_audit_log", true, "Read the latest entries of the sandbox's audit log."),
            tool::<files::Edit>("edit_file", false, "Replace an exact piece of text in a file."),
            tool::<commands::Start>(
                "start_command",
                false,
                "Start a shell line in the background, such as a server or a long build. Gives its id and its first output.",
            ),
            tool::<commands::Read>(
                "read_command",
                true,
                "Read what a background command has printed since the last look, and whether it has ended.",
            ),
            tool::<commands::Stop>(
                "stop_command",
                false,
                "End a background command, with all that it has started.",
            ),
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
        let progress = async {
            for count in 1.. {
                tokio::time::sleep(PROGRESS_INTERVAL).await;
                if let Some(token) = context.meta.get_progress_token() {
                    let seconds = (PROGRESS_INTERVAL * count).as_secs_f64();
                    let news = ProgressNotificationParam::new(token, seconds)
                        .with_message(format!("running for {seconds} s"));
                    context.peer.notify_progress(news).await.or_log("send progress");
                }
            }
        };
        let outcome = tokio::select! {
            () = progress => Err(Error::failed("it has run for too long")),
            outcome = work => outcome.cannot("finish the call").flatten(),
            () = context.ct.cancelled() => {
                if let Ok(command) = command_id.await {
                    let Tools { service, sandbox, .. } = self.clone();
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

fn text(text: impl Into<String>) -> CallToolResult {
    CallToolResult::success(vec![ContentBlock::text(text)])
}

/// The text is for a model, and the data for a program.
fn text_and_data(words: String, data: Value) -> CallToolResult {
    let mut result = text(words);
    result.structured_content = Some(data);
    result
}

impl Tools {
    fn perform(
        &self,
        name: &str,
        arguments: Value,
        started: oneshot::Sender<u64>,
    ) -> Result<Option<CallToolResult>> {
        self.service.with_manager(|manager| {
            let sandbox = &manager.find_usable(&self.sandbox.id)?;
            Ok(Some(match name {
                "run_command" => commands::run(manager, sandbox, parse(arguments)?, started)?,
                "start_command" => commands::start(manager, sandbox, parse(arguments)?, &self.offsets)?,
                "read_command" => commands::read(manager, sandbox, parse(arguments)?, &self.offsets)?,
                "stop_command" => commands::stop(manager, sandbox, parse(arguments)?, &self.offsets)?,
                "read_file" => {
                    files::read(manager, sandbox, parse(arguments)?, self.service.spool(usize::MAX))?
                }
                "write_file" => {
                    parse::<WriteFile>(arguments)?.perform(manager, sandbox).map(|()| text("written"))?
                }
                "edit_file" => {
                    files::edit(manager, sandbox, parse(arguments)?, self.service.spool(usize::MAX))?
                }
                "list_files" => files::list(manager, sandbox, parse(arguments)?)?,
                "read_audit_log" => read_log(manager, sandbox, parse(arguments)?)?,
                _ => return Ok(None),
            }))
        })
    }
}

fn read_log(
    manager: &Manager,
    sandbox: &Sandbox,
    ReadLog { limit, denied }: ReadLog,
) -> Result<CallToolResult> {
    let (sandbox_id, limit) = (Some(sandbox.id.clone()), Some(limit.unwrap_or(50).min(1000).into()));
    let filter = Filter { sandbox_id, limit, denied_only: denied == Some(true), ..Filter::default() };
    let entries = entries_within(manager, LONGEST_RESULT / 4, filter)?;
    let lines: Vec<String> = entries
        .iter()
        .map(|own| format!("{} {} {} {:.500}", own.timestamp, own.result, own.action, own.target))
        .collect();
    Ok(text_and_data(
        if lines.is_empty() { "no entries".into() } else { lines.join("\n") },
        json!({ "entries": entries }),
    ))
}
