//! Where Hugging Face's Jinja, which runs on Python's objects, differs from `minijinja`.

use minijinja::value::{ValueKind, from_args};
use minijinja::{Environment, Error, ErrorKind, State, Value};

/// Gives templates Python's methods, and its answers to `is iterable` and `is sequence`.
pub(crate) fn imitate(environment: &mut Environment<'_>) {
    environment.set_unknown_method_callback(call_method);
    environment.add_test("iterable", is_collection);
    environment.add_test("sequence", is_collection);
}

/// Turns `{% generation %}` blocks, which only mark the text to train on, into blocks that always run.
pub(crate) fn without_generation_tags(source: &str) -> String {
    let rewrite = |tag: &str| {
        let inside = tag.split_once("%}").map_or("", |(inside, _)| inside);
        match inside.trim_matches(['-', '+']).trim() {
            name @ "generation" => tag.replacen(name, "if true", 1),
            name @ "endgeneration" => tag.replacen(name, "endif", 1),
            _ => tag.to_owned(),
        }
    };
    source.split("{%").map(rewrite).collect::<Vec<_>>().join("{%")
}

/// In Python a string and a dict are both, and `None` is neither.
fn is_collection(value: &Value) -> bool {
    !value.is_none() && value.try_iter().is_ok()
}

fn call_method(state: &mut State, value: &Value, method: &str, args: &[Value]) -> Result<Value, Error> {
    let text = value.as_str().filter(|_| value.kind() == ValueKind::String);
    let argument = || from_args::<(&str,)>(args).map(|(argument,)| argument);
    let list = |parts: [&str; 3]| parts.into_iter().map(Value::from).collect();
    Ok(match (text, method) {
        (Some(text), "removeprefix") => text.strip_prefix(argument()?).unwrap_or(text).into(),
        (Some(text), "removesuffix") => text.strip_suffix(argument()?).unwrap_or(text).into(),
        (Some(text), "partition") => {
            let mark = separator(argument()?)?;
            list(text.split_once(mark).map_or([text, "", ""], |(before, after)| [before, mark, after]))
        }
        (Some(text), "rpartition") => {
            let mark = separator(argument()?)?;
            list(text.rsplit_once(mark).map_or(["", "", text], |(before, after)| [before, mark, after]))
        }
        (Some(text), "rsplit") => {
            let (mark, splits): (&str, Option<i64>) = from_args(args)?;
            let most = splits.and_then(|splits| usize::try_from(splits).ok()).unwrap_or(usize::MAX);
            let parts: Vec<&str> = text.rsplitn(most.saturating_add(1), separator(mark)?).collect();
            parts.into_iter().rev().map(Value::from).collect()
        }
        _ => minijinja_contrib::pycompat::unknown_method_callback(state, value, method, args)?,
    })
}

fn separator(mark: &str) -> Result<&str, Error> {
    if mark.is_empty() { Err(Error::new(ErrorKind::InvalidOperation, "empty separator")) } else { Ok(mark) }
}
