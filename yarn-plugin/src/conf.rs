//! Reads the ResourceManager's settings into a config.

use fairweave::Config;
use fairweave::config::{Diagnostic, Diagnostics};
use serde_json::{Value, json};

use crate::wire::Conf;

impl Conf {
    /// Gives the config, and for Java the name of its queue file and the warnings.
    pub fn read(&self) -> Result<(Config, Value), String> {
        let mut texts = self.texts.clone();
        for (file, properties) in &self.properties {
            // With one on each line, a problem's line says which key it is about.
            let lines =
                properties.iter().map(|(name, value)| json!({"name": name, "value": value}));
            let lines: Vec<_> = lines.map(|line| line.to_string()).collect();
            texts.insert(file.clone(), format!("{{\"property\": [\n{}\n]}}", lines.join(",\n")));
        }
        let loaded =
            Config::from_conf(texts).map_err(|problems| self.describe(&problems).join("\n"))?;
        let answer =
            json!({"file": loaded.queue_file(), "warnings": self.describe(&loaded.warnings)});
        Ok((loaded.config, answer))
    }

    /// Names a key in place of a line, where the text was made here.
    fn describe(&self, problems: &Diagnostics) -> Vec<String> {
        let describe = |problem: &Diagnostic| {
            let place = problem.place.as_ref();
            let Some((place, keys)) =
                place.and_then(|at| Some((at, self.properties.get(at.file())?)))
            else {
                return problem.to_string();
            };
            let key = place.line().checked_sub(2).and_then(|at| keys.keys().nth(at));
            let key = key.filter(|key| !problem.message.contains(key.as_str()));
            let mut placed = problem.clone();
            placed.place = None;
            placed.message = match key {
                Some(key) => format!("{}: {key}: {}", place.file(), problem.message),
                None => format!("{}: {}", place.file(), problem.message),
            };
            placed.to_string()
        };
        problems.iter().map(describe).collect()
    }
}
