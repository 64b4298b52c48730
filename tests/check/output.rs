//! What people see, and the exit codes.

use crate::{Folder, ONE_QUEUE};

#[test]
fn the_tree_goes_to_stdout_and_the_rest_to_stderr() {
    let output = Folder::capacity(ONE_QUEUE).run(&["check", "conf"]);
    let expected = "\
Capacity scheduler; counts memory; preemption is off

QUEUE   GUARANTEE  OF CLUSTER  POLICY    APPS   MASTERS  PER USER
root                           capacity
root.a  100%       100%        fifo      10000  10%      min 100%, up to 1x

";
    assert_eq!(String::from_utf8_lossy(&output.stdout), expected);
    let notes = "Using conf/capacity-scheduler.xml\n0 errors, 0 warnings\n";
    assert_eq!(String::from_utf8_lossy(&output.stderr), notes);
}

#[test]
fn all_errors_are_shown_at_once_with_their_lines() {
    let folder = Folder::capacity("root.queues=a; root.a.capacity=90; root.a.state=ON");
    let output = folder.run(&["check", "conf"]);
    let stderr = String::from_utf8_lossy(&output.stderr);
    for part in ["Using conf/", "scheduler.xml:2:", "scheduler.xml:4:", "^^", "help:", "2 errors"] {
        assert!(stderr.contains(part), "{part} is not in {stderr}");
    }
    assert_eq!(output.status.code(), Some(1));
}

#[test]
fn bad_usage_exits_with_2_and_a_missing_file_with_1() {
    assert_eq!(Folder::new().run(&["check"]).status.code(), Some(2));
    Folder::new().check_with(&["missing.toml"]).has(&["error", "cannot read missing.toml"]);
}

#[test]
fn control_characters_never_reach_the_terminal() {
    let text = "[queues.\"a\\u001b[2J\"]\nmax_running_apps = 0 # \u{9b}2J \u{202e}";
    let output = Folder::new().file("c.toml", text).run(&["check", "c.toml"]);
    for stream in [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap()) {
        assert!(stream.contains("a\\u{1b}[2J"), "{stream}");
        assert!(!stream.contains(['\u{1b}', '\u{9b}', '\u{202e}']), "{stream}");
    }
}

#[test]
fn a_closed_pipe_is_no_failure() {
    let folder = Folder::capacity(ONE_QUEUE);
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_fairweave"));
    command.current_dir(folder.0.path()).args(["check", "conf"]);
    assert!(command.stderr(writer.try_clone().unwrap()).stdout(writer).status().unwrap().success());
}
