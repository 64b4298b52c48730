//! Settings that are valid, but have no effect where they stand.

use super::diagnostic::KEPT;
use super::validate::Problem;
use super::{Config, PolicyName, Portion, PreemptionGoal, Queue, unescape_name};

impl Config {
    /// Preemption that is on, but that nothing can ever set off.
    pub(crate) fn idle_preemption(&self) -> Option<Problem> {
        fn has_timeout(queue: &Queue) -> bool {
            let templates = queue.other_queues.iter().chain(&queue.other_parents);
            queue.preemption.guarantee_timeout.or(queue.preemption.share_timeout).is_some()
                || queue.children.values().chain(queue.presets.values()).any(has_timeout)
                || templates.into_iter().any(|template| has_timeout(template))
        }
        let shares = matches!(self.preemption.as_ref()?.goal, PreemptionGoal::Shares { .. });
        let cause =
            "nothing is evicted until root or a queue sets share_timeout or guarantee_timeout";
        (shares && !has_timeout(&self.root))
            .then(|| Problem { key: vec!["preemption".into()], cause: cause.into() })
    }

    /// The idle settings of its queues and templates. The config must have no problems.
    pub(crate) fn idle_settings(&self) -> Vec<Problem> {
        let mut found = Vec::new();
        self.find_idle(("root", &self.root), &mut Vec::new(), &mut found);
        found
    }

    /// `table` is the one that holds the queue, and `at` its whole key.
    fn find_idle(
        &self,
        (table, queue): (&str, &Queue),
        at: &mut Vec<String>,
        found: &mut Vec<Problem>,
    ) {
        let root = table == "root";
        let declared = root || table == "queues";
        let parent = root || table == "other_parents" || queue.is_parent();
        let capacity =
            *queue.policy.as_ref().unwrap_or(&self.default_policy) == PolicyName::Capacity;
        let weighs = |portion: &Portion| matches!(portion, Portion::Weight(_));
        let leaves = "only a leaf has it, and it is not inherited";
        let parents = "only a parent makes queues";
        let settings = [
            ("user_limit", parent && queue.user_limit.is_some(), leaves),
            ("master_share", parent && queue.master_limit.is_some(), leaves),
            ("size_based_weight", parent && queue.size_based_weight, leaves),
            ("priority_acls", parent && !queue.priority_acls.is_empty(), leaves),
            ("default_app_priority", parent && queue.default_app_priority != 0, leaves),
            ("max_children", !parent && queue.max_children.is_some(), parents),
            ("rules_only", !parent && queue.rules_only, parents),
            (
                "order_by_priority",
                queue.order_by_priority && !(parent && capacity),
                "only a parent with the policy `capacity` orders by it",
            ),
            (
                "idle_expiry",
                declared && queue.idle_expiry != Queue::default().idle_expiry,
                "a declared queue never expires; set it in a template",
            ),
            (
                "max",
                queue.max.each.values().chain(&queue.max.all).any(weighs),
                "a weight limits nothing; give a figure or a percentage",
            ),
        ];
        for (key, _, why) in
            settings.into_iter().filter(|setting| setting.1).take(KEPT - found.len())
        {
            let steps = root.then_some("root").into_iter().chain(at.iter().map(String::as_str));
            let key = steps.chain([key]).map(String::from).collect();
            found.push(Problem { key, cause: format!("it has no effect: {why}") });
        }
        let mut visit = |steps: &[&str], child: &Queue| {
            at.extend(steps.iter().map(ToString::to_string));
            self.find_idle((steps[0], child), at, found);
            at.truncate(at.len() - steps.len());
        };
        for (table, queues) in [("queues", &queue.children), ("presets", &queue.presets)] {
            queues.iter().for_each(|(name, child)| visit(&[table, &unescape_name(name)], child));
        }
        queue.other_queues.iter().for_each(|template| visit(&["other_queues"], template));
        queue.other_parents.iter().for_each(|template| visit(&["other_parents"], template));
    }
}
