//! Workload files that are wrong get an error with the line and the cause.

use fairweave::sim::Workload;

#[track_caller]
fn refused(text: &str, expected: &str) {
    let error = Workload::parse("w", text).unwrap_err().to_string();
    assert!(error.contains(expected), "{error}");
}

/// An app on line 2 with these keys.
#[track_caller]
fn app_refused(keys: &str, expected: &str) {
    let text =
        format!("apps = [\n{{ name = 'a', {keys} }}]").replace("ONE", "resources = { slots = 1 }");
    refused(&text, "w:2: ");
    refused(&text, expected);
}

#[test]
fn an_unknown_key_is_named_with_its_line_in_both_syntaxes() {
    let expected = "w:3: unknown key `sumbit`; did you mean `submit`?";
    refused("[[apps]]\nname = 'a'\nsumbit = 1", expected);
    refused("{\"apps\": [\n{\"name\": \"a\",\n\"sumbit\": 1}]}", expected);
}

#[test]
fn bad_values_are_refused() {
    app_refused("submit = -1", "-1 is not a number of seconds");
    app_refused("submit = 'soon'", "\"soon\" is not a time");
    app_refused("submit = 1e15", "1,000 years");
    app_refused("master = { memory = '2 cores' }", "is not an amount of memory");
    app_refused("master = { memory = 1, Memory = 2 }", "memory is given twice");
    app_refused("tasks = [{ count = 1 }]", "missing key `resources`");
    app_refused("tasks = [{ ONE, count = 3, gang = 2 }]", "a multiple of gang");
    app_refused("tasks = [{ ONE, strict = true }]", "must name a node or a rack");
    app_refused("tasks = [{ ONE, slow_start = 0.5 }]", "`needs`, which is missing");
    app_refused("pools = [{ name = 'p', ONE, min = 2, max = 1 }]", "max must be");
    app_refused("pools = [{ name = 'p', ONE }], tasks = [{ pool = 'p', ONE }]", "takes only");
    refused("[[events]]\nat = 1", "exactly one of");
}

#[test]
fn names_must_exist_and_be_unique() {
    app_refused("needs = ['b']", "no app has that name");
    app_refused("tasks = [{ ONE, needs = ['x'] }]", "no task group is named \"x\"");
    app_refused("tasks = [{ pool = 'p' }]", "no pool is named \"p\"");
    refused("{\"apps\": [{\"name\": \"a\"},\n{\"name\": \"a\"}]}", "w:2: two apps are named \"a\"");
    refused(
        "apps = [{ name = 'a-2' }, { name = 'a', repeat = { every = 1, times = 2 } }]",
        "\"a-2\"",
    );
    refused(
        "nodes = [{ name = 'n', count = 11, resources = {} }, { name = 'n1', count = 1, resources = {} }]",
        "\"n11\"",
    );
    refused("events = [{ at = 1, kill = 'a' }]", "no app is named \"a\"");
    refused(
        "apps = [{ name = 'a', submit = 2 }]\nevents = [{ at = 1, kill = 'a' }]",
        "w:2: app \"a\" is killed before",
    );
}

#[test]
fn a_cycle_is_spelt_out() {
    app_refused("needs = ['a']", "cycle: \"a\" needs \"a\"");
    let groups = "{ name = 'x', needs = ['y'], ONE }, { name = 'y', needs = ['z'], ONE }, { name = 'z', needs = ['x'], ONE }";
    app_refused(&format!("tasks = [{groups}]"), "cycle: \"x\" needs \"y\" needs \"z\" needs \"x\"");
}

#[test]
fn counts_are_limited_before_they_are_expanded() {
    refused("nodes = [{ name = 'n', count = 4000000000, resources = {} }]", "limit of 1000000");
    app_refused("repeat = { every = 1, times = 4000000000 }", "limit of 10000000");
    app_refused(
        "repeat = { every = 1, times = 1000000 }, tasks = [{ ONE, count = 9000000000000000000 }]",
        "limit of 2000000000",
    );
    refused(&format!("{{\"apps\": {}", "[".repeat(100_000)), "w:1: ");
}
