//! The TOML form of a config.
//!
//! `schema` lists every key once, against a [`Form`](schema::Form) that either reads or writes, so
//! what is written always reads back.

mod read;
mod schema;
mod value;
mod write;

use std::path::Path;
use std::sync::Arc;

use ::toml::de::DeValue;
pub(super) use value::Value;

use super::load::FILE_BYTES;
use super::{Config, Diagnostic, Diagnostics, Severity, Source};

impl Config {
    /// Reads a config from TOML text. [`Config::load`] reads a file, and also gives its warnings.
    ///
    /// ```
    /// let config = fairweave::Config::from_toml(
    ///     r#"
    ///     [queues.etl]
    ///     weight = 3
    ///     max = { memory = "64 GiB", vcores = "30%" }
    ///     "#,
    /// )?;
    /// assert_eq!(fairweave::Config::from_toml(&config.to_toml())?, config);
    /// # Ok::<(), fairweave::config::Diagnostics>(())
    /// ```
    pub fn from_toml(text: &str) -> Result<Self, Diagnostics> {
        if text.len() as u64 > FILE_BYTES {
            let message = format!("the text is larger than the limit of {} MiB", FILE_BYTES >> 20);
            return Err(Diagnostic::error(None, message).into());
        }
        let mut problems = Diagnostics::default();
        let config = read(&Source::decode("TOML", text.as_bytes()), &mut problems);
        if problems.worst() == Some(Severity::Error) {
            return Err(problems);
        }
        problems.iter().for_each(|warning| tracing::warn!("{warning}"));
        Ok(config)
    }

    /// Writes every setting that differs from its default, times to the millisecond.
    pub fn to_toml(&self) -> String {
        write::document(self)
    }
}

/// Reads a TOML config. The result is of no use if `problems` has gained an error.
pub(crate) fn read(source: &Arc<Source>, problems: &mut Diagnostics) -> Config {
    let mut config = read::document(source, problems);
    if let Some(list) = &mut config.federation.machine_list {
        *list = Path::new(&source.name).parent().unwrap_or(Path::new("")).join(&list);
    }
    config
}

/// Reads one setting's value.
pub(super) fn read_value<T: Value>(text: &str) -> Option<T> {
    T::read(DeValue::parse(text).ok()?.get_ref()).ok()
}
