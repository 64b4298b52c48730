//! Configs as users write them: the builder, TOML, Fair's file, placement and conversion.

#[cfg(feature = "cli")]
mod convert;
#[cfg(feature = "yarn")]
mod fair;
#[cfg(feature = "yarn")]
mod mappings;
mod placement;
mod toml;

use fairweave::{App, Config, Error, Scheduler};

/// Where each app goes, in turn: its queue's path, or `!` and the reason's code.
fn place(config: &Config, apps: impl IntoIterator<Item = App>) -> Vec<String> {
    let mut scheduler = Scheduler::new(config.clone()).unwrap();
    let mut submit = |app: App| match scheduler.submit(app) {
        Ok(id) => scheduler.queue_of(id).unwrap().to_owned(),
        Err(Error::Refused(reason)) => format!("!{}", reason.code),
        Err(error) => panic!("{error}"),
    };
    apps.into_iter().map(&mut submit).collect()
}

/// A conf folder with one scheduler file and a `yarn-site.xml`.
#[cfg(feature = "yarn")]
fn folder(name: &str, text: &str, site: &[(&str, &str)]) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join(name), text).unwrap();
    std::fs::write(folder.path().join("yarn-site.xml"), properties(site)).unwrap();
    folder
}

#[cfg(feature = "yarn")]
fn properties(pairs: &[(impl AsRef<str>, &str)]) -> String {
    let property = |key: &str, value| {
        format!("<property><name>{key}</name><value>{value}</value></property>\n")
    };
    let body: String = pairs.iter().map(|(key, value)| property(key.as_ref(), value)).collect();
    format!("<configuration>\n{body}</configuration>\n")
}
