//! The functions on offer, and the caller's tool behind each.

use std::collections::{HashMap, HashSet};
use std::fmt::{self, Display};
use std::hash::{DefaultHasher, Hash, Hasher};

use super::call_ids::is_identifier_char;
use crate::json::{Object, Text, join, member};
use crate::{Feature, RequestError};

/// The longest name that chat allows.
pub(crate) const MAX_CHAT_NAME: usize = 64;

/// Longer than either format allows. Without a limit, a long namespace would be copied for each of
/// many tools, at quadratic cost.
const MAX_NAME: usize = 512;

/// A tool as the caller knows it.
pub(crate) struct Tool {
    pub(crate) namespace: String,
    pub(crate) name: String,
    pub(crate) kind: ToolKind,
    /// Where its function is in `Tools::functions`, if it is on offer.
    position: Option<usize>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ToolKind {
    Function,
    /// A function whose schema asks OpenAI to encrypt some of the arguments.
    EncryptedFunction,
    /// Takes free text.
    Custom,
    /// A search for further tools, which the caller runs.
    Search,
}

pub(crate) struct Function<'a> {
    pub(crate) description: Text<'a>,
    pub(crate) parameters: Option<&'a str>,
    pub(crate) strict: bool,
}

#[derive(Default)]
pub(crate) enum ToolChoice {
    #[default]
    Auto,
    None,
    Required,
    Function(String),
}

#[derive(Default)]
pub(crate) struct Tools<'a> {
    by_chat_name: HashMap<String, Tool>,
    functions: Vec<(String, Function<'a>)>,
    pub(crate) choice: ToolChoice,
    pub(crate) one_at_a_time: bool,
}

impl<'a> Tools<'a> {
    /// Refuses a tool that only the provider's own code may call.
    pub(crate) fn check_callers(definition: &Object<'_>) -> Result<(), RequestError> {
        match definition.get::<Vec<String>>("allowed_callers")? {
            Some(callers) if !callers.iter().any(|caller| caller == "direct") => {
                Err(Feature::ServerTools.into())
            }
            _ => Ok(()),
        }
    }

    /// Offers a tool, in place of any earlier definition of it. Returns its name in chat.
    pub(crate) fn offer(
        &mut self,
        namespace: &str,
        name: &str,
        kind: ToolKind,
        function: Function<'a>,
    ) -> Result<String, RequestError> {
        let chat_name = self.chat_name(namespace, name)?;
        if let Some(tool) = self.by_chat_name.get_mut(&chat_name) {
            tool.kind = kind;
            namespace.clone_into(&mut tool.namespace);
            match tool.position {
                Some(position) => self.functions[position].1 = function,
                None => {
                    tool.position = Some(self.functions.len());
                    self.functions.push((chat_name.clone(), function));
                }
            }
        }
        Ok(chat_name)
    }

    /// The name that stands for a tool in chat, whether or not the tool is still on offer.
    pub(crate) fn chat_name(
        &mut self,
        namespace: &str,
        name: &str,
    ) -> Result<String, RequestError> {
        if name.is_empty() || namespace.len() + name.len() > MAX_NAME {
            return Err(RequestError::Malformed("name"));
        }
        let mut chat_name = match prefix(namespace) {
            "" => name.to_owned(),
            prefix => format!("{prefix}__{name}"),
        };
        let is_taken = |chat_name: &str| {
            (self.by_chat_name.get(chat_name)).is_some_and(|tool| {
                tool.name != name || prefix(&tool.namespace) != prefix(namespace)
            })
        };
        if chat_name.len() > MAX_CHAT_NAME
            || !chat_name.chars().all(is_identifier_char)
            || is_taken(&chat_name)
        {
            chat_name = with_digest(&chat_name, name);
            if is_taken(&chat_name) {
                return Err(RequestError::Malformed("name"));
            }
        }
        self.by_chat_name
            .entry(chat_name.clone())
            .or_insert_with(|| Tool {
                namespace: namespace.to_owned(),
                name: name.to_owned(),
                kind: ToolKind::Function,
                position: None,
            });
        Ok(chat_name)
    }

    /// Withdraws all but the functions named. Nothing may be offered afterwards.
    pub(crate) fn keep_only(&mut self, chat_names: &HashSet<String>) {
        self.functions.retain(|(name, _)| chat_names.contains(name));
    }

    pub(crate) fn into_names(self) -> HashMap<String, Tool> {
        self.by_chat_name
    }
}

/// `functions` is the default namespace, and prompts name its tools without it.
fn prefix(namespace: &str) -> &str {
    if namespace == "functions" {
        ""
    } else {
        namespace
    }
}

/// A valid name that keeps the start of `chat_name`, and is the same on every turn.
fn with_digest(chat_name: &str, name: &str) -> String {
    let mut hasher = DefaultHasher::new();
    (chat_name, name).hash(&mut hasher);
    let suffix = format!("_{:08x}", hasher.finish() as u32);
    (chat_name.chars().take(MAX_CHAT_NAME - suffix.len()))
        .map(|c| if is_identifier_char(c) { c } else { '_' })
        .chain(suffix.chars())
        .collect()
}

/// The request's members about tools. Defaults are left out, as some servers reject the fields,
/// and so is everything when there are no tools, which OpenAI requires.
impl Display for Tools<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.functions.is_empty() {
            return Ok(());
        }
        let functions = self
            .functions
            .iter()
            .map(|(name, function)| function.named(name));
        write!(f, r#","tools":[{}]"#, join(functions, ","))?;
        match &self.choice {
            ToolChoice::Auto => {}
            ToolChoice::None => f.write_str(r#","tool_choice":"none""#)?,
            ToolChoice::Required => f.write_str(r#","tool_choice":"required""#)?,
            ToolChoice::Function(name) => {
                write!(
                    f,
                    r#","tool_choice":{{"type":"function","function":{{"name":"{name}"}}}}"#
                )?;
            }
        }
        member("parallel_tool_calls", self.one_at_a_time.then_some(false)).fmt(f)
    }
}

impl Function<'_> {
    fn named(&self, name: &str) -> impl Display {
        fmt::from_fn(move |f| {
            write!(
                f,
                r#"{{"type":"function","function":{{"name":"{name}","description":"{}","parameters":{}{}}}}}"#,
                self.description,
                self.parameters
                    .unwrap_or(r#"{"type":"object","properties":{}}"#),
                member(
                    "strict",
                    (self.strict && self.parameters.is_some()).then_some(true)
                ),
            )
        })
    }
}
