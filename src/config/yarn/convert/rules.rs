//! Fair's placement rules as Capacity's JSON mapping rules.

use serde_json::{Value, json};

use super::Converter;
use crate::config::placement::{Action, DeclaredTree};
use crate::config::yarn::mappings::check_target;
use crate::config::{Create, ROOT};

fn place(target: &str, create: bool) -> Value {
    json!({
        "type": "user",
        "matches": "*",
        "policy": "custom",
        "customPlacement": target,
        "create": create,
        "fallbackResult": "skip",
    })
}

impl Converter<'_> {
    pub(super) fn rules(&mut self) {
        let config = self.config;
        let tree = DeclaredTree::new(&config.root);
        let mut rules = Vec::new();
        for rule in &config.placement.rules {
            let Action::Place(target) = &rule.action else { break };
            let create = rule.create != Create::Nothing;
            let first = target.split('.').next();
            let rooted =
                if first == Some(ROOT) { target.to_string() } else { format!("{ROOT}.{target}") };
            if check_target(&rooted, &tree).is_err() {
                self.changes_in(&rooted, "a placement rule is dropped, since no app can go there");
            } else if first == Some("%specified") {
                // Fair reads a name from root down; Capacity starts it with any short name.
                rules.extend([place(&rooted, false), place(target, create)]);
                rules.extend(create.then(|| place(&rooted, true)));
                self.changes(
                    "an app may now name a leaf by its short name; one that names the parent \
                     `root.P` is not rejected, but goes to a new `root.root.P` or the next rule",
                );
            } else if target.ends_with("%secondary_group") {
                // Fair tries the primary group first.
                let primary = rooted.replace("%secondary_group", "%primary_group");
                rules.extend([place(&primary, false), place(&rooted, false)]);
            } else {
                rules.push(place(&rooted, create));
                if first == Some("%secondary_group") {
                    self.changes(
                        "`secondaryGroupExistingQueue` as a parent skips the primary group",
                    );
                }
            }
            if rule.create == Create::Leaf && first != Some("%secondary_group") {
                let parent = rooted.rsplit_once('.').map_or(ROOT, |(parent, _)| parent);
                if config.declared(parent).is_none() {
                    self.changes_in(parent, "a nested rule now makes the parent that it lacks");
                }
            }
        }
        rules.push(json!({ "type": "user", "matches": "*", "policy": "reject" }));
        let lines: Vec<_> = rules.iter().map(|rule| format!("\n      {rule}")).collect();
        self.set("mapping-rule-format", "json");
        self.set("mapping-rule-json", format!("{{\"rules\": [{}\n    ]}}", lines.join(",")));
        self.set("queue-mappings-override.enable", true);
    }
}
