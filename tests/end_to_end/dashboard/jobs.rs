//! What a researcher sees: logs, failures, sweeps, searches and records.

use super::NO_ERRORS;
use crate::support::*;

const LOG: &str = "document.querySelector('pre')";

fn open(daemon: &Daemon) -> Option<Browser> {
    let browser = Browser::start()?;
    browser.open(daemon.berth("dashboard").ok().trim());
    browser.shows("Wholly free nodes");
    Some(browser)
}

#[test]
fn a_log_is_followed_as_a_terminal_would_show_it_and_a_failure_keeps_its_end() {
    let daemon = Daemon::start(&[]);
    let Some(browser) = open(&daemon) else { return };
    daemon
        .run(
            "-d --run-id chatty",
            "seq -f 'line %g' 200; while sleep 0.2; do echo tick $((n += 1)); done",
        )
        .ok();
    browser.visit("task?name=chatty", "tick 1");
    let text = || browser.evaluate(&format!("{LOG}.textContent"));
    let is_at_the_end = || {
        browser.evaluate(&format!(
            "{LOG}.scrollTop > 0 && {LOG}.scrollHeight - {LOG}.scrollTop - {LOG}.clientHeight < 2"
        )) == true
    };
    for (pause, go_on) in [
        (format!("{LOG}.scrollTop = 0"), format!("{LOG}.scrollTop = 1e6")),
        (format!("getSelection().selectAllChildren({LOG})"), "getSelection().empty()".into()),
    ] {
        assert!(is_at_the_end());
        browser.evaluate(&pause);
        let before = text();
        browser.shows("Paused while you read");
        assert_eq!(text(), before);
        browser.evaluate(&go_on);
        eventually("more lines", || text() != before);
    }
    assert!(is_at_the_end());

    let path = "/very/long".repeat(10).replace('/', "_");
    let script = format!(
        r#"[ $RANK = 2 ] || exec sleep 600
        seq -f 'epoch 1: %5g/14000 [======================================================================]' 14000 | tr '\n' '\r'
        printf '\n\033[31mTraceback (most recent call last):\033[0m\n  File "{path}.py", line 1\nValueError: no data\n'; exit 1"#
    );
    let user = "a.researcher.with.a.long.name@some.department.university.example";
    daemon.run(&format!("-d --run-id broken --workers 3 --user {user}"), &script).ok();
    browser.visit("task?name=broken", "Log of rank 2");
    browser.looks_right("failed-task", "line 1\nValueError: no data");
    assert!(!browser.text().contains("[31m") && !browser.text().contains("13999"));
    eventually("the end of the log", || text().to_string().contains("ValueError"));
    let shown = text().as_str().unwrap().to_owned();
    assert!(shown.starts_with("epoch 1: 14000/14000") && shown.lines().count() == 4, "{shown}");
    assert_eq!(
        browser.evaluate("document.querySelector('pre .red').textContent"),
        "Traceback (most recent call last):"
    );
    browser.visit("tasks", "… ValueError: no data");
    browser.looks_right("tasks", user);

    daemon.apply(&[shell_pod("loops", "exit 3").with("spec.restartPolicy", "Always")]).ok();
    browser.visit("pod?name=loops", "Container app exited with 3");
    browser.looks_right("crash-loop", "CrashLoopBackOff");
    browser.visit("pods?search=loops", "CrashLoopBackOff");
    assert_eq!(browser.errors(), NO_ERRORS);
}

#[test]
fn jobs_are_found_and_counted_as_on_the_command_line_and_no_link_is_a_dead_end() {
    let daemon = Daemon::start(&[]);
    let Some(browser) = open(&daemon) else { return };
    daemon
        .run(
            "-d --run-id first --name My_Model -l team=vision --user ci",
            "echo started; sleep 600",
        )
        .ok();
    daemon.run("-d --run-id second --after first --workers 3", "true").ok();
    let loss = r#"echo "{\"loss\": $(( (${1#*=} - 3) * (${1#*=} - 3) ))}" > $BERTH_RESULT_FILE"#;
    daemon.run("--run-id sweep --grid x=1,3,6", loss).ok();
    let cell = |row: &str, title: &str| {
        let row = format!(
            "[...document.querySelectorAll('tbody tr')].find((each) => each.innerText.startsWith({row:?}))"
        );
        browser.evaluate(&format!("{row}?.querySelector('[data-title={title}]').innerText"))
    };
    browser.visit("tasks", "1 of 1 run");
    assert_eq!([cell("second", "Size"), cell("sweep-0", "Size")], [json!("3"), Value::Null]);
    let ran = cell("first", "Ran");
    eventually("its run time to grow", || cell("first", "Ran") != ran);

    browser.visit("task?name=sweep&sort=loss", "sweep-2");
    browser.looks_right("sweep", "Sort by");
    let order = "[...document.querySelectorAll('[data-title=loss]')].map((each) => each.innerText)";
    assert_eq!(browser.evaluate(order), json!(["0", "4", "9"]));

    for word in ["my_model", "team=vision", "default/first"] {
        assert_has(daemon.berth(&format!("history {word}")).ok(), "first");
        for page in ["tasks", "history"] {
            browser.visit(&format!("{page}?search={}", word.replace('=', "%3D")), "1 of 1 run");
            assert!(!browser.text().contains("sweep"), "{page} {word}");
        }
    }
    browser.visit("pods?search=team%3Dvision", "first-master-0");

    // Back restores the search box, the list and the scroll position.
    daemon
        .apply(&Vec::from_iter((0..40).map(|at| shell_pod(&format!("filler-{at}"), "true"))))
        .ok();
    browser.visit("pods", "filler-39");
    browser.tab_to("[name=search]", "");
    browser.press("filler");
    eventually("the search", || !browser.text().contains("first-master-0"));
    browser.evaluate("scrollTo(0, 400)");
    browser.evaluate("new Promise((done) => setTimeout(done, 200))");
    browser.visit("pod?name=filler-3", "It is placed on");
    assert_eq!(browser.evaluate("scrollY"), 0);
    browser.evaluate("history.back()");
    eventually("the position", || browser.evaluate("scrollY") == 400);
    let search_box = || browser.evaluate("document.querySelector('[name=search]')?.value");
    assert_eq!(search_box(), "filler");
    browser.evaluate("document.querySelector('[name=search]').focus(), history.back()");
    browser.shows("first-master-0");
    assert_eq!(search_box(), "team=vision");

    for (page, words) in [
        ("task?name=first&rank=9", "It has no rank 9"),
        ("task?name=first&rank=last", "This address is not valid"),
        ("task?name=never", "There is no Task never"),
        ("record?name=never", "There is no such record"),
        ("pods?node=elsewhere", "There is no node elsewhere"),
        ("workload?kind=Job&name=never", "There is no Job never"),
    ] {
        browser.visit(page, words);
    }
    daemon.berth("delete task first").ok();
    browser.visit("task?name=first", "This is its record");
    browser.visit("history?search=my_model", "Stopped");
    browser.tab_to("td a", "first");
    browser.press(Browser::ENTER);
    browser.shows("Task default/first");
    browser.looks_right("record", "started");
    assert_eq!(browser.errors(), NO_ERRORS);
}
