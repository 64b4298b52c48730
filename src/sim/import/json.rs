//! One object of another program's JSON, whose keys differ between versions and whose numbers may
//! be strings.

use std::sync::Arc;

use serde_json::Value;
use serde_json::value::RawValue;

use crate::config::{Diagnostic, Place, Source};
use crate::model::{Name, limits};
use crate::sim::workload::values::{LONGEST, Span};
use crate::sim::workload::{json_error, span_within};

/// A tree takes many times the memory of its text, so only one row is a tree at a time.
const ROW_BYTES: usize = 64 << 20;

#[derive(Clone, Copy)]
pub(super) struct Object<'a> {
    pub(super) value: &'a Value,
    /// Of the row that holds it.
    pub(super) place: &'a Place,
}

/// Parses a slice of `source` and hands it to `read`.
pub(super) fn with_row(
    source: &Arc<Source>,
    row: &RawValue,
    read: impl FnOnce(Object<'_>) -> Result<(), Diagnostic>,
) -> Result<(), Diagnostic> {
    let place = source.at(span_within(&source.text, row.get()));
    if row.get().len() > ROW_BYTES {
        let message = format!("one entry is past the limit of {} MiB", ROW_BYTES >> 20);
        return Err(Diagnostic::error(place, message));
    }
    match serde_json::from_str(row.get()) {
        Ok(value @ Value::Object(_)) => read(Object { value: &value, place: &place }),
        Ok(_) => Err(Diagnostic::error(place, "expected an object")),
        Err(error) => Err(Diagnostic::error(place, format!("in this entry: {error}"))),
    }
}

/// Reads each of the objects that follow one another in a file.
pub(super) fn each_object(
    source: &Arc<Source>,
    mut read: impl FnMut(Object<'_>) -> Result<(), Diagnostic>,
) -> Result<(), Diagnostic> {
    let mut rows = serde_json::Deserializer::from_str(&source.text).into_iter::<&RawValue>();
    rows.try_for_each(|row| with_row(source, row.map_err(|e| json_error(source, &e))?, &mut read))
}

impl<'a> Object<'a> {
    pub(super) fn has(self, key: &str) -> bool {
        !self.value[key].is_null()
    }

    pub(super) fn child(self, key: &str) -> Self {
        Self { value: &self.value[key], ..self }
    }

    /// The items of a list. Hadoop writes a list of one without its brackets.
    pub(super) fn list(self, key: &str) -> impl Iterator<Item = Self> + use<'a> {
        let items = match &self.value[key] {
            Value::Null => &[],
            Value::Array(items) => items.as_slice(),
            one => std::slice::from_ref(one),
        };
        items.iter().map(move |value| Self { value, ..self })
    }

    /// `None` if it is absent or blank.
    pub(super) fn text(self, key: &str) -> Option<Name> {
        match &self.value[key] {
            Value::String(text) => Some(text.trim().into()).filter(|text: &Name| !text.is_empty()),
            Value::Number(number) => Some(number.to_string().into()),
            _ => None,
        }
    }

    pub(super) fn number(self, key: &str) -> Result<Option<f64>, Diagnostic> {
        self.number_in(&self.value[key], key)
    }

    pub(super) fn numbers(self, key: &str) -> Result<Vec<f64>, Diagnostic> {
        self.list(key).filter_map(|item| self.number_in(item.value, key).transpose()).collect()
    }

    fn number_in(self, value: &Value, key: &str) -> Result<Option<f64>, Diagnostic> {
        let number = match value {
            Value::Null => return Ok(None),
            Value::String(text) if text.trim().is_empty() => return Ok(None),
            Value::String(text) => text.trim().parse().ok(),
            other => other.as_f64(),
        };
        let number = number.filter(|number: &f64| number.is_finite());
        number.map(Some).ok_or_else(|| self.error(key, "is not a number"))
    }

    /// A count or an amount. Hadoop writes -1 for one that it does not know.
    pub(super) fn amount(self, key: &str) -> Result<Option<u64>, Diagnostic> {
        self.at_most(key, limits::AMOUNT)
    }

    pub(super) fn millis(self, key: &str) -> Result<Option<Span>, Diagnostic> {
        Ok(self.at_most(key, LONGEST.0)?.map(Span))
    }

    pub(super) fn at_most(self, key: &str, limit: u64) -> Result<Option<u64>, Diagnostic> {
        match self.number(key)?.filter(|&number| number >= 0.0) {
            Some(number) if number > limit as f64 => {
                Err(self.error(key, &format!("is past the limit of {limit}")))
            }
            number => Ok(number.map(|number| number.round() as u64)),
        }
    }

    pub(super) fn error(self, key: &str, fault: &str) -> Diagnostic {
        let value = self.value[key].to_string();
        Diagnostic::error(self.place.clone(), format!("{key}: {value:.80} {fault}"))
    }
}
