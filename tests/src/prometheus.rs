//! A real Prometheus that scrapes an agent, with the shipped rules and the dashboard's queries.

use std::{
    env, fs,
    path::Path,
    process::{Command, Stdio},
};

use tempfile::TempDir;

use crate::{Agent, Report, Running, free_port, get, in_repository, wait_until};

fn program(name: &str) -> Command {
    Command::new(
        Path::new(
            &env::var_os("PROMETHEUS_BIN").expect("PROMETHEUS_BIN is set by `cargo xtask test`"),
        )
        .join(name),
    )
}

pub fn promtool() -> Command {
    program("promtool")
}

pub struct Prometheus {
    _server: Running,
    port: u16,
    _folder: TempDir,
}

impl Prometheus {
    /// The rules' conditions are as shipped, but need to hold for two seconds only.
    pub fn scraping(agent: &Agent) -> Self {
        let (folder, port) = (TempDir::new().unwrap(), free_port());
        let rules = fs::read_to_string(in_repository("deploy/prometheus/alerts.yml")).unwrap();
        let hastened = rules.lines().map(|line| {
            line.split_once(" for: ")
                .map_or(format!("{line}\n"), |(indent, _)| format!("{indent} for: 2s\n"))
        });
        fs::write(folder.path().join("alerts.yml"), String::from_iter(hastened)).unwrap();
        let settings = serde_json::json!({
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": ["alerts.yml"],
            "scrape_configs": [{"job_name": "stallscope", "static_configs": [{"targets": [format!("127.0.0.1:{}", agent.port)]}]}],
        });
        fs::write(folder.path().join("prometheus.yml"), settings.to_string()).unwrap();
        let mut command = program("prometheus");
        command
            .args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"])
            .arg(format!("--web.listen-address=127.0.0.1:{port}"));
        let server = Self {
            _server: Running::start(command.current_dir(&folder).stderr(Stdio::null())),
            port,
            _folder: folder,
        };
        wait_until("Prometheus is ready", || {
            get(port, "/-/ready").is_ok_and(|(status, _)| status == 200)
        });
        server.wait_for("up == 1");
        server
    }

    /// The values that are numbers.
    pub fn query(&self, expression: &str) -> Vec<f64> {
        let encoded: String = expression.bytes().map(|byte| format!("%{byte:02x}")).collect();
        let (status, answer) = get(self.port, &format!("/api/v1/query?query={encoded}")).unwrap();
        assert_eq!(status, 200, "{expression}: {answer}");
        let rows = Report::parse(&answer).rows("data/result");
        rows.iter()
            .map(|row| row.text("value/1").parse().unwrap())
            .filter(|value: &f64| value.is_finite())
            .collect()
    }

    #[track_caller]
    pub fn wait_for(&self, expression: &str) {
        wait_until(&format!("{expression} gives data"), || !self.query(expression).is_empty());
    }

    /// Waits until each of the dashboard's queries that `is_wanted` gives data.
    #[track_caller]
    pub fn wait_for_dashboard(&self, is_wanted: impl Fn(&str) -> bool) {
        let mut queries = Self::dashboard_queries();
        queries.retain(|query| is_wanted(query));
        assert!(!queries.is_empty(), "the dashboard has no such query");
        queries.iter().for_each(|query| self.wait_for(query));
    }

    /// Those of the panels, and one for each variable, as Grafana would send them for "All".
    fn dashboard_queries() -> Vec<String> {
        let dashboard = Report::parse(
            &fs::read_to_string(in_repository("deploy/grafana/dashboard.json")).unwrap(),
        );
        let targets = dashboard.rows("panels").into_iter().flat_map(|panel| panel.rows("targets"));
        let of_panels = targets.map(|target| {
            let filled = target.text("expr").replace("$__rate_interval", "1m");
            ["$node", "$job", "$pod"]
                .iter()
                .fold(filled, |text, variable| text.replace(variable, ".*"))
        });
        let of_variables =
            dashboard.rows_with("templating/list", "type", "query").into_iter().map(|variable| {
                let query = variable.text("query");
                let (metric, label) = query
                    .trim_start_matches("label_values(")
                    .trim_end_matches(')')
                    .split_once(", ")
                    .unwrap();
                format!("{metric}{{{label}!=\"\"}}")
            });
        of_panels.chain(of_variables).collect()
    }
}
