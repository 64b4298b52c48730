//! The [`Form`] that writes.

use std::collections::BTreeMap;

use super::schema::{self, Form};
use super::value::Value;
use crate::config::keys::toml_path;
use crate::config::{Config, unescape_name};
use crate::model::Name;

pub(super) fn document(config: &Config) -> String {
    let mut writer = Writer::default();
    schema::config(&mut writer, &mut config.clone());
    (writer.values + &writer.tables).trim_start().into()
}

/// One table. TOML wants all of its values before any table inside it.
#[derive(Default)]
struct Writer {
    path: Vec<String>,
    values: String,
    tables: String,
}

/// When a table's header is written.
#[derive(PartialEq)]
enum Header {
    IfItHasValues,
    Always,
    OfArray,
}

impl Writer {
    fn table(&mut self, steps: &[&str], header: Header, body: impl FnOnce(&mut Self)) {
        let path = self.path.iter().cloned().chain(steps.iter().map(ToString::to_string)).collect();
        let mut inner = Self { path, ..Self::default() };
        body(&mut inner);
        let path = toml_path(&inner.path);
        if header == Header::OfArray {
            self.tables += &format!("\n[[{path}]]\n");
        } else if header == Header::Always || !inner.values.is_empty() {
            self.tables += &format!("\n[{path}]\n");
        }
        self.tables += &inner.values;
        self.tables += &inner.tables;
    }
}

impl Form for Writer {
    fn value_or<T: Value>(&mut self, key: &'static str, slot: &mut T, default: T) {
        if *slot != default {
            self.values += &format!("{key} = {}\n", slot.write());
        }
    }

    fn group(&mut self, key: &'static str, body: impl FnOnce(&mut Self)) {
        self.table(&[key], Header::IfItHasValues, body);
    }

    fn optional<T>(
        &mut self,
        key: &'static str,
        slot: &mut Option<T>,
        _new: impl FnOnce() -> T,
        body: impl FnOnce(&mut Self, &mut T),
    ) {
        if let Some(value) = slot {
            self.table(&[key], Header::Always, |inner| body(inner, value));
        }
    }

    fn map<T: Default>(
        &mut self,
        key: &'static str,
        slot: &mut BTreeMap<Name, T>,
        queues: bool,
        body: impl Fn(&mut Self, &mut T),
    ) {
        for (name, value) in slot {
            let name = if queues { unescape_name(name) } else { name.to_string() };
            self.table(&[key, &name], Header::Always, |inner| body(inner, value));
        }
    }

    fn list<T>(
        &mut self,
        key: &'static str,
        slot: &mut Vec<T>,
        _new: impl Fn() -> T,
        body: impl Fn(&mut Self, &mut T),
    ) {
        for value in slot {
            self.table(&[key], Header::OfArray, |inner| body(inner, value));
        }
    }

    fn refuse(&mut self, cause: &str) {
        unreachable!("a config that was checked cannot be written: {cause}");
    }
}
