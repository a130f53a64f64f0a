//! The watch sees each trapped call first. It asks the resolved policy, logs the call, explains a refusal, and
//! holds a call while a person decides. What it allows goes on to the confinement's broker.

mod agent_sink;
mod approvals;
mod checkout;
mod dispatch;
mod events;
mod explanations;
mod fast_path;
mod files;
mod git;
mod holds;
mod internet;
mod judgement;
mod load;
mod moves;
mod own_process;
mod own_sockets;
mod paths;
mod private_files;
mod receivers;
mod signals;
mod sockets;
mod state;
mod storage;
mod thread;

pub use state::{SandboxServices, Watch};
pub use thread::WatchThread;
