//! `fsprof serve`, as its HTTP clients and a real Prometheus see it.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::path::Path;
use std::process::Command;

use anyhow::Context;
use fsprof_tests::{
    Agent, Cgroup, Launch, Metrics, Process, Report, Result, Sandbox, Workload, http_get, need,
    paths, wait_until,
};
use rustix::process::{Pid, Resource, Rlimit, Signal, prlimit};
use serde_json::{Value, json};

use crate::keeps_going::phase;

const COST: &str = "fsprof_contention_cpu_seconds_total";
const CONNECTION: [&str; 2] = [r#"verdict="false-sharing""#, r#"type="struct net_conn""#];

fn agent(sandbox: &Sandbox, cgroup: &Cgroup, options: &[&str]) -> Result<Agent> {
    let mut serve = sandbox.fsprof()?;
    serve.args(["serve", "--source=timer", "--cgroup"]).arg(cgroup.path());
    if !options.iter().any(|option| option.starts_with("--window")) {
        serve.arg("--window=1");
    }
    Agent::start(serve.args(options))
}

/// Starts a build of `connection.c`, and checks that two whole windows find its problem.
fn contend(agent: &Agent, cgroup: &Cgroup, program: &Path) -> Result<(Process, Metrics)> {
    let mut target = cgroup.command(program).start()?;
    target.wait_for("ready")?;
    let metrics = agent.metrics_after(3)?;
    assert!(metrics.sum(COST, &CONNECTION) > 0.0, "{metrics:?}");
    Ok((target, metrics))
}

#[test]
fn series_come_are_capped_and_go() -> Result<()> {
    let program = need!(Workload::new("connection.c").flags(["-O2"]).build());
    let sandbox = need!(Sandbox::with_two_cpus());
    let load = sandbox.cgroup().child("load")?;
    let agent = agent(&sandbox, &load, &["--max-series=1", "--expire=2"])?;
    let (target, metrics) = contend(&agent, &load, &program)?;
    assert_eq!(
        metrics.values(COST, &[r#"program="connection""#, "field="]).len(),
        1,
        "{metrics:?}"
    );
    assert!(!metrics.values(COST, &[r#"program="(other)""#]).is_empty(), "{metrics:?}");
    assert!(metrics.sum(COST, &[]) <= metrics.sum("fsprof_sampled_cpu_seconds_total", &[]));
    assert!(!format!("{metrics:?}").contains("0x"), "{metrics:?}");
    for name in ["fsprof_samples_total", "process_resident_memory_bytes", "process_open_fds"] {
        assert!(metrics.sum(name, &[]) > 0.0, "{name} in {metrics:?}");
    }
    let report = Report::parse(&agent.get("/report")?.body)?;
    assert!(report.totals.samples > 0, "{report}");

    drop(target);
    agent.metrics_with("the series to expire", |it| it.values(COST, &[]).is_empty())?;
    agent.process.signal(Signal::TERM)?;
    agent.process.finish()?.success().map(drop)
}

/// The status and the body that `curl` gets when this uid runs it.
fn curl_as(sandbox: &Sandbox, uid: u32, agent: &Agent, path: &str) -> Result<(u16, String)> {
    let mut curl = sandbox.command("setpriv");
    curl.args([format!("--reuid={uid}"), format!("--regid={uid}")]).arg("--clear-groups");
    curl.arg(paths::tool("curl")?).args(["-qs", "--noproxy", "*", "--write-out", "%{http_code}"]);
    let output = curl.arg(format!("http://{}{path}", agent.address)).read()?;
    let (body, status) = output.trim_end().rsplit_once('\n').context("no answer")?;
    Ok((status.parse()?, body.to_owned()))
}

#[test]
fn each_local_user_reads_only_what_is_meant_for_them() -> Result<()> {
    let [stranger, scraper, operator, sudo_caller] = [65534, 60001, 60002, 60003];
    need!(paths::tool("curl"));
    let program = need!(Workload::new("connection.c").flags(["-O2"]).build());
    let sandbox = need!(Sandbox::with_two_cpus());
    let load = sandbox.cgroup().child("load")?;
    let mut serve = sandbox.fsprof()?;
    serve.args(["serve", "--source=timer", "--window=1", "--cgroup"]).arg(load.path());
    serve.args([format!("--metrics-for={scraper}"), format!("--report-for={operator}")]);
    let mut agent = Agent::start(serve.env("SUDO_UID", sudo_caller.to_string()))?;
    let (_target, _) = contend(&agent, &load, &program)?;

    for (uid, sees_names, report_status) in [
        (stranger, false, 403),
        (scraper, true, 403),
        (operator, true, 200),
        (sudo_caller, true, 200),
        (0, true, 200),
    ] {
        let (status, report) = curl_as(&sandbox, uid, &agent, "/report")?;
        assert_eq!((status, report.contains("0x")), (report_status, status == 200), "{uid}");
        let (_, page) = curl_as(&sandbox, uid, &agent, "/metrics")?;
        assert!(Metrics::parse(&page)?.sum(COST, &CONNECTION[..1]) > 0.0, "{uid}: {page}");
        for name in ["net_conn", "\"connection\"", "field=", "symbol="] {
            assert_eq!(page.contains(name), sees_names, "{uid}, {name}: {page}");
        }
        assert_eq!(curl_as(&sandbox, uid, &agent, "/healthz")?.0, 200);
    }
    agent.process.wait_for("--metrics-for 65534").map(drop)
}

#[test]
fn health_fails_while_the_cgroup_is_gone() -> Result<()> {
    let sandbox = need!(Sandbox::new());
    let load = sandbox.cgroup().child("load")?;
    let agent = agent(&sandbox, &load, &[])?;
    let health = |status| {
        wait_until("a change of health", || {
            Ok(Some(agent.get("/healthz")?).filter(|it| it.status == status))
        })
    };
    health(200)?;
    drop(load);
    assert!(health(503)?.body.contains("is gone"));
    assert_eq!(agent.metrics()?.values("fsprof_sampling", &[]), [0.0]);
    let _back = sandbox.cgroup().child("load")?;
    health(200).map(drop)
}

#[test]
fn slow_and_rude_clients_hold_nobody_up() -> Result<()> {
    let sandbox = need!(Sandbox::new());
    let load = sandbox.cgroup().child("load")?;
    let agent = agent(&sandbox, &load, &[])?;
    let send = |bytes: &[u8]| -> Result<TcpStream> {
        let mut client = TcpStream::connect(agent.address)?;
        // The server may hang up before it has heard all.
        client.write_all(bytes).ok();
        Ok(client)
    };
    let descriptors = agent.metrics()?.sum("process_open_fds", &[]);
    let stalled: Vec<_> = (0..300).map(|_| send(b"GET /metrics HTT")).collect::<Result<_>>()?;
    send(b"GET /metrics HTTP/1.1\r\n\r\n")?.shutdown(Shutdown::Both)?;
    send(format!("GET / HTTP/1.1\r\nA: {}", "a".repeat(1 << 20)).as_bytes())?;
    for (request, status) in [
        (&b"\x16\x03\x01\x00\xff\r\n\r\n"[..], "400"),
        (b"POST /metrics HTTP/1.1\r\nContent-Length: 99999999999\r\n\r\n", "405"),
        (b"GET /../report HTTP/1.1\r\n\r\n", "404"),
        (b"GET / HTTP/1.1\r\nHost: 127.0.0.1.rebound.example:9464\r\n\r\n", "403"),
        (b"GET / HTTP/1.1\r\nHost: localhost:9464\r\n\r\n", "200"),
        (b"GET / HTTP/1.1\r\nHost: [::1]:9464\r\n\r\n", "200"),
        (b"HEAD /healthz?verbose HTTP/1.1\r\n\r\n", "200"),
    ] {
        let mut start = [0; 12];
        send(request)?.read_exact(&mut start)?;
        assert!(start.ends_with(status.as_bytes()), "{}", start.escape_ascii());
    }

    let metrics = agent.metrics_with("a window", |it| it.sum("fsprof_windows_total", &[]) > 0.0)?;
    assert!(metrics.sum("process_open_fds", &[]) < descriptors + 80.0, "{metrics:?}");
    assert_eq!(agent.get("/healthz")?.status, 200);
    drop(stalled);
    Ok(())
}

#[test]
fn the_files_and_the_root_of_an_ended_process_are_let_go() -> Result<()> {
    let program = need!(phase("visitor").build());
    let sandbox = need!(Sandbox::new());
    let load = sandbox.cgroup().child("load")?;
    let agent = agent(&sandbox, &load, &["--window=0.2"])?;
    let process = format!("/proc/{}", agent.process.pid());
    let holds = |expected| {
        wait_until("fsprof to take or let go", || {
            let file = fs::read_to_string(format!("{process}/maps"))?.contains("/visitor");
            let descriptors = fs::read_dir(format!("{process}/fd"))?.flatten();
            let root = descriptors.flat_map(|it| fs::read_link(it.path())).any(|it| it == *"/");
            Ok(([file, root] == [expected; 2]).then_some(()))
        })
    };
    let visitor = load.command("unshare").arg("--mount").arg(program).arg("120000").start()?;
    holds(true)?;
    drop(visitor);
    holds(false)
}

#[test]
fn answers_with_its_last_descriptor() -> Result<()> {
    let sandbox = need!(Sandbox::new());
    let load = sandbox.cgroup().child("load")?;
    let agent = agent(&sandbox, &load, &["--window=0.2"])?;
    agent.metrics_with("a window", |it| it.sum("fsprof_windows_total", &[]) > 0.0)?;
    let pid = agent.process.pid();
    let is_free = |fd: &u64| !Path::new(&format!("/proc/{pid}/fd/{fd}")).is_symlink();
    let limit = (0..1024).find(is_free).map(|free| free + 1);
    let limits = Rlimit { current: limit, maximum: limit };
    prlimit(Pid::from_raw(pid.cast_signed()), Resource::Nofile, limits)?;
    for path in ["/healthz", "/metrics", "/healthz"] {
        assert_eq!(agent.get(path)?.status, 200, "{path}");
    }
    Ok(())
}

#[test]
fn follows_a_pod_that_is_made_anew() -> Result<()> {
    let program = need!(phase("first").build());
    let sandbox = need!(Sandbox::new());
    let pod = |life: u32| {
        let uid = format!("{:016x}{life:016x}", std::process::id());
        fs::create_dir_all(sandbox.path(format!("log/pods/shop_web-0_{uid}")))?;
        sandbox.cgroup().child(&format!("pod{uid}"))
    };
    let first = pod(1)?;
    let mut serve = sandbox.command("unshare");
    serve.args(["--mount", "sh", "-c", r#"mount --bind log /var/log && exec "$@""#, "sh"]);
    serve.arg(paths::fsprof()?).args(["serve", "--window=0.2", "--pod=shop/web-0"]);
    let agent = Agent::start(&mut serve)?;
    drop(first);
    let second = pod(2)?;
    let _target = second.command(program).arg("120000").start()?;
    agent.metrics_with("samples", |it| it.sum("fsprof_samples_total", &[]) > 0.0)?;
    assert_eq!(agent.get("/healthz")?.status, 200);
    Ok(())
}

#[test]
fn the_unit_has_a_user_and_leaves_openat2_alone() -> Result<()> {
    let read = |file| fs::read_to_string(paths::workspace().join("deploy/systemd").join(file));
    let unit = read("fsprof.service")?;
    assert!(unit.contains("\nUser=fsprof\n") && read("fsprof.conf")?.contains("\nu fsprof "));
    for blocker in ["\nDynamicUser=", "\nRestrictSUIDSGID="] {
        assert!(!unit.contains(blocker), "{blocker}");
    }
    Ok(())
}

#[test]
fn a_port_that_is_taken_is_refused() -> Result<()> {
    let sandbox = need!(Sandbox::new());
    let taken = TcpListener::bind("127.0.0.1:0")?;
    let mut serve = sandbox.fsprof()?;
    serve.args(["serve", "--listen", &taken.local_addr()?.to_string(), "--cgroup"]);
    let outcome = serve.arg(sandbox.cgroup().path()).finish()?;
    assert!(outcome.status.code() == Some(1) && outcome.stderr.contains("--listen"), "{outcome}");
    Ok(())
}

fn promtool() -> Result<Command> {
    let mut promtool = Command::new(paths::bundle("prometheus")?.join("usr/bin/promtool"));
    promtool.current_dir(paths::workspace().join("deploy/prometheus"));
    Ok(promtool)
}

#[test]
fn each_alert_fires_when_it_should() -> Result<()> {
    need!(promtool()).args(["check", "rules", "--lint-fatal", "rules.yml"]).read()?;
    promtool()?.args(["test", "rules", "rules_test.yml"]).read().map(drop)
}

fn start_prometheus(sandbox: &Sandbox, agents: &[Agent]) -> Result<(Process, SocketAddr)> {
    let targets: Vec<_> = agents.iter().map(|agent| agent.address).collect();
    let configuration = json!({
        "global": {"scrape_interval": "500ms"},
        "rule_files": [paths::workspace().join("deploy/prometheus/rules.yml")],
        "scrape_configs": [{"job_name": "fsprof", "static_configs": [{"targets": targets}]}],
    });
    fs::write(sandbox.path("prometheus.yml"), configuration.to_string())?;
    let mut prometheus = sandbox.command(paths::bundle("prometheus")?.join("usr/bin/prometheus"));
    prometheus.args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"]);
    let mut prometheus = prometheus.arg("--web.listen-address=127.0.0.1:0").start()?;
    let listening = prometheus.wait_for("Listening on")?;
    prometheus.wait_for("ready to receive")?;
    Ok((prometheus, listening.rsplit("address=").next().context("no address")?.parse()?))
}

fn query(prometheus: SocketAddr, promql: &str) -> Result<Vec<Value>> {
    let server = format!("http://{prometheus}");
    let answer = promtool()?.args(["query", "instant", "-ojson", &server, promql]).read()?;
    Ok(serde_json::from_str(&answer)?)
}

#[test]
fn prometheus_finds_the_costliest_struct_of_a_fleet() -> Result<()> {
    need!(promtool());
    let program = need!(Workload::new("connection.c").flags(["-O2"]).named("we\"b\\\n}").build());
    let sandbox = need!(Sandbox::with_two_cpus());
    let nodes = [sandbox.cgroup().child("a")?, sandbox.cgroup().child("b")?];
    let agents = [agent(&sandbox, &nodes[0], &[])?, agent(&sandbox, &nodes[1], &[])?];
    let (_prometheus, address) = start_prometheus(&sandbox, &agents)?;

    // The nodes take turns, since they share two CPUs.
    for (node, agent) in nodes.iter().zip(&agents) {
        let _target = contend(agent, node, &program)?;
        let of_node = format!("{{instance=\"{}\"}}[1h]", agent.address);
        let scraped = format!("count_over_time({COST}{of_node}) > 0");
        wait_until("Prometheus to scrape the cost", || Ok(query(address, &scraped)?.pop()))?;
        let windows = |query: Vec<Value>| query.first()?["value"][1].as_str()?.parse::<u32>().ok();
        let changes = format!("changes(fsprof_samples_total{of_node})");
        let enough = windows(query(address, &changes)?).unwrap_or(0) + 2;
        wait_until("Prometheus to scrape two more windows", || {
            Ok(windows(query(address, &changes)?).filter(|&seen| seen >= enough))
        })?;
        assert!(!query(address, &format!("rate({COST}{of_node}) > 0"))?.is_empty());
    }
    let fleet = fs::read_to_string(paths::workspace().join("deploy/prometheus/fleet.promql"))?;
    let ranking = query(address, &fleet)?;
    assert_eq!(ranking[0]["metric"], json!({"program": "we\"b\\\\n}", "type": "struct net_conn"}));
    assert!(fs::read_to_string(paths::workspace().join("docs/production.md"))?.contains(&fleet));

    let rules: Value = serde_json::from_str(&http_get(address, "/api/v1/rules")?.body)?;
    assert_eq!(rules["data"]["groups"][0]["rules"].as_array().map(Vec::len), Some(5), "{rules}");
    fs::write(sandbox.path("page"), agents[0].get("/metrics")?.body)?;
    promtool()?.args(["check", "metrics"]).stdin(File::open(sandbox.path("page"))?).read().map(drop)
}
