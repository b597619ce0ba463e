//! The provider's side: writing a chat request, and reading what comes back.

mod call_ids;
mod completion;
mod conversation;
mod error_body;
mod request;
mod tools;

pub(crate) use call_ids::CallIds;
pub(crate) use completion::{CallDelta, Completion, Message, Stop, Usage};
pub(crate) use conversation::{Conversation, Part};
pub(crate) use error_body::ErrorBody;
pub(crate) use request::{Request, ResponseFormat};
pub(crate) use tools::{Function, MAX_CHAT_NAME, Tool, ToolChoice, ToolKind, Tools};
