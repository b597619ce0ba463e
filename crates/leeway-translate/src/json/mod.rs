//! JSON that is read in place and written from templates.
//!
//! Nearly all of a request is strings and schemas that pass through unchanged. They are borrowed
//! as they were written, which spares decoding and keeps numbers and the order of keys exact.

mod list;
mod object;
mod text;

use std::fmt::{self, Display};

pub(crate) use list::List;
pub(crate) use object::{Content, Object};
pub(crate) use text::Text;

/// `write!` to a `Vec<u8>`, which cannot fail.
macro_rules! put {
    ($out:expr, $($template:tt)*) => {{
        let out: &mut Vec<u8> = $out;
        let _ = std::io::Write::write_fmt(out, format_args!($($template)*));
    }};
}
pub(crate) use put;

/// Shows the items with `separator` between them.
pub(crate) fn join<I>(items: I, separator: &str) -> impl Display
where
    I: IntoIterator<Item: Display> + Clone,
{
    fmt::from_fn(move |f| {
        for (position, item) in items.clone().into_iter().enumerate() {
            if position > 0 {
                f.write_str(separator)?;
            }
            item.fmt(f)?;
        }
        Ok(())
    })
}

/// Shows a further member of an object, with its leading comma, if it has a value.
pub(crate) fn member(name: &str, value: Option<impl Display>) -> impl Display {
    fmt::from_fn(move |f| match &value {
        Some(value) => write!(f, r#","{name}":{value}"#),
        None => Ok(()),
    })
}

/// Shows the value, or `null`.
pub(crate) fn nullable(value: Option<impl Display>) -> impl Display {
    fmt::from_fn(move |f| match &value {
        Some(value) => value.fmt(f),
        None => f.write_str("null"),
    })
}

/// Shows valid JSON without line breaks, which would end an event's data. They can only stand
/// between tokens, so the value is the same.
pub(crate) fn one_line(json: &str) -> impl Display {
    fmt::from_fn(move |f| {
        (json.split('\n').flat_map(|line| line.split('\r'))).try_for_each(|line| f.write_str(line))
    })
}

pub(crate) fn is_object(json: &str) -> bool {
    json.trim_start().starts_with('{')
        && serde_json::from_str::<serde::de::IgnoredAny>(json).is_ok()
}
