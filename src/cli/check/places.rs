//! Finds where a setting is written, since a config keeps no places.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use roxmltree::Node;
use toml::de::{DeTable, DeValue};

use crate::config::yarn::{Files, Properties, xml};
use crate::config::{Config, Diagnostics, Dialect, Place, ROOT, Setting, Source, toml_path};

const CAPACITY: &str = "yarn.scheduler.capacity.";

/// The places in one file, under the names that [`Config::key`] gives.
pub(super) struct Places<'a> {
    config: &'a Config,
    index: BTreeMap<String, Place>,
}

impl<'a> Places<'a> {
    /// `source` is the file that `config` has been read from, so it has nothing new to report.
    pub(super) fn new(config: &'a Config, source: &Arc<Source>) -> Self {
        let mut places = Self { config, index: BTreeMap::new() };
        match config.dialect {
            Dialect::Native => {
                let (table, _) = DeTable::parse_recoverable(&source.text);
                places.add_table(source, table.get_ref(), "");
            }
            Dialect::Fair => {
                if let Ok(document) = xml::parse(source) {
                    places.add_elements(source, document.root_element(), None);
                }
            }
            Dialect::Capacity => {
                let mut files = Files::new(&Path::new(&source.name).with_file_name(""));
                let mut properties = Properties::default();
                let _ = files.properties(source, &mut properties, &mut Diagnostics::default());
                let all = properties.under(CAPACITY).map(|(_, property)| property);
                places.index.extend(
                    all.map(|property| (property.key.clone(), property.value_place.clone())),
                );
            }
        }
        places
    }

    /// The place of a queue's setting or, if that is left to its default, of the queue.
    pub(super) fn find(&self, queue: &str, setting: Option<Setting<'_>>) -> Option<Place> {
        let key = setting.map(|setting| self.config.key(setting)).unwrap_or_default();
        let mut names: Vec<_> = key.split(", or ").map(String::from).collect();
        match self.config.dialect {
            Dialect::Native => {
                let key = self.config.key(setting.unwrap_or(Setting::Labels { queue }));
                names.extend(ancestry(&key).skip(1).map(String::from));
            }
            Dialect::Fair => names.extend(ancestry(queue).map(String::from)),
            Dialect::Capacity => {
                let names_of =
                    |path| ["capacity", "queues"].map(|key| format!("{CAPACITY}{path}.{key}"));
                names.extend(key.rsplit('.').next().map(|global| format!("{CAPACITY}{global}")));
                names.extend(ancestry(queue).flat_map(names_of));
            }
        }
        names.iter().find_map(|name| self.index.get(name).cloned())
    }

    /// The place of a TOML key.
    pub(super) fn of_key(&self, key: &str) -> Option<Place> {
        self.index.get(key).cloned()
    }

    fn add_table(&mut self, source: &Arc<Source>, table: &DeTable<'_>, prefix: &str) {
        for (key, value) in table {
            let path = format!("{prefix}{}", toml_path(&[key.get_ref()]));
            if let DeValue::Table(inner) = value.get_ref() {
                self.add_table(source, inner, &format!("{path}."));
            }
            self.index.insert(path, source.at(key.span()));
        }
    }

    fn add_elements(&mut self, source: &Arc<Source>, parent: Node<'_, '_>, queue: Option<&str>) {
        for element in parent.children().filter(Node::is_element) {
            let (tag, name) = (element.tag_name().name(), element.attribute("name"));
            if let ("queue" | "pool", Some(name)) = (tag, name.map(str::trim)) {
                let top = queue.is_none() && name.eq_ignore_ascii_case(ROOT);
                let path =
                    if top { ROOT.into() } else { format!("{}.{name}", queue.unwrap_or(ROOT)) };
                self.add_elements(source, element, Some(&path));
                self.index.insert(path, xml::tag_place(source, element));
            } else {
                let key =
                    queue.map_or_else(|| format!("<{tag}>"), |queue| format!("<{tag}> of {queue}"));
                self.index.insert(key, xml::text_place(source, element));
            }
        }
    }
}

/// A dotted path, then each shorter one.
fn ancestry(path: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(path), |path| Some(path.rsplit_once('.')?.0))
}
