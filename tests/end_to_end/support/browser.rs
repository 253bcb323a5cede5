//! A real Chromium, driven over WebDriver.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::*;

pub struct Browser {
    url: String,
    _driver: Process,
}

impl Browser {
    pub const TAB: &str = "\u{e004}";
    pub const ENTER: &str = "\u{e007}";
    pub const RIGHT: &str = "\u{e014}";

    pub fn start() -> Option<Self> {
        has_programs(&["chromium", "chromedriver"]).then_some(())?;
        let port = free_port();
        let driver = Command::new("chromedriver")
            .arg(format!("--port={port}"))
            .stdout(Stdio::null())
            .spawn();
        let mut own =
            Self { url: format!("http://127.0.0.1:{port}"), _driver: Process(driver.unwrap()) };
        eventually("chromedriver", || {
            plain_agent().get(format!("{}/status", own.url)).call().is_ok()
        });
        let flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update
                     --disable-sync --no-proxy-server --window-size=1400,900 --lang=en";
        let flags = flags
            .split_whitespace()
            .chain(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
        let wanted = json!({"goog:chromeOptions": {"args": Value::from_iter(flags)}, "goog:loggingPrefs": {"browser": "SEVERE"}});
        let session = own.call("session", json!({"capabilities": {"alwaysMatch": wanted}}));
        own.url += &format!("/session/{}", session["sessionId"].as_str().unwrap());
        Some(own)
    }

    #[track_caller]
    fn call(&self, path: &str, body: Value) -> Value {
        let mut answer =
            plain_agent().post(format!("{}/{path}", self.url)).send(body.to_string()).unwrap();
        let value = serde_json::from_reader::<_, Value>(std::io::BufReader::new(
            answer.body_mut().as_reader(),
        ))
        .unwrap()["value"]
            .take();
        assert!(answer.status().is_success(), "{path}: {value}");
        value
    }

    pub fn open(&self, url: &str) {
        self.call("url", json!({"url": url}));
    }

    #[track_caller]
    pub fn evaluate(&self, expression: &str) -> Value {
        self.call("execute/sync", json!({"script": format!("return {expression}"), "args": []}))
    }

    pub fn text(&self) -> String {
        self.evaluate("document.body.innerText").as_str().unwrap().into()
    }

    #[track_caller]
    pub fn shows(&self, words: &str) {
        let began = Instant::now();
        while !self.text().contains(words) {
            assert!(
                began.elapsed() < Duration::from_secs(60),
                "{words:?} is not in:\n{}",
                self.text()
            );
            std::thread::sleep(Duration::from_millis(100));
        }
    }

    #[track_caller]
    pub fn visit(&self, hash: &str, words: &str) {
        self.evaluate(&format!("location.hash = {}", json!(hash)));
        self.shows(words);
    }

    pub fn press(&self, keys: &str) {
        let strokes = keys
            .chars()
            .flat_map(|key| ["keyDown", "keyUp"].map(|kind| json!({"type": kind, "value": key})));
        self.call("actions", json!({"actions": [{"type": "key", "id": "keys", "actions": Value::from_iter(strokes)}]}));
    }

    /// Presses Tab until the focus is on what the selector matches, with this text.
    #[track_caller]
    pub fn tab_to(&self, selector: &str, text: &str) {
        let is_there = format!(
            "document.activeElement.matches({selector:?}) && document.activeElement.textContent.includes({text:?})"
        );
        let found = (0..60).any(|_| {
            self.press(Self::TAB);
            self.evaluate(&is_there) == true
        });
        assert!(found, "Tab never reaches {selector} {text}");
    }

    pub fn prefer(&self, scheme: &str) {
        let params = json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]});
        self.call(
            "goog/cdp/execute",
            json!({"cmd": "Emulation.setEmulatedMedia", "params": params}),
        );
    }

    fn set_width(&self, width: u32) {
        let params =
            json!({"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": false});
        self.call(
            "goog/cdp/execute",
            json!({"cmd": "Emulation.setDeviceMetricsOverride", "params": params}),
        );
    }

    /// In both themes and at a phone's width, the page shows these words and nothing leaves its card.
    #[track_caller]
    pub fn looks_right(&self, name: &str, words: &str) {
        self.shows(words);
        let too_wide = "[document.documentElement, ...document.querySelectorAll('section')]
            .filter((each) => each.scrollWidth > each.clientWidth).map((each) => each.innerText)";
        for (look, scheme, width) in
            [("-phone", "light", 390), ("-dark", "dark", 1400), ("", "light", 1400)]
        {
            self.prefer(scheme);
            self.set_width(width);
            self.shows(words);
            assert_eq!(self.evaluate(too_wide), json!([]), "{name}{look}");
            self.screenshot(&format!("{name}{look}"));
        }
    }

    /// Into `target/tmp/screenshots`.
    pub fn screenshot(&self, name: &str) {
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("screenshots");
        let picture =
            self.call("goog/cdp/execute", json!({"cmd": "Page.captureScreenshot", "params": {}}));
        std::fs::create_dir_all(&folder).unwrap();
        std::fs::write(
            folder.join(format!("{name}.png")),
            STANDARD.decode(picture["data"].as_str().unwrap()).unwrap(),
        )
        .unwrap();
    }

    /// Those of scripts and of the content security policy. A refused call is none.
    pub fn errors(&self) -> Vec<Value> {
        let all = self.call("se/log", json!({"type": "browser"}));
        all.as_array().unwrap().iter().filter(|each| each["source"] != "network").cloned().collect()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        plain_agent().delete(&self.url).call().ok();
    }
}
