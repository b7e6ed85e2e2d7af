//! What a group's members say to Sentinel's clients, on the client port and on `sentinel-port`.

use crate::support::server::field;
use crate::support::*;

const ADDRESS: &str = "SENTINEL GET-MASTER-ADDR-BY-NAME orders";

fn views(client: &mut Client, subcommand: &str) -> Vec<View> {
    let view = |reply: &Reply| {
        reply.items().chunks(2).map(|pair| (pair[0].to_string(), pair[1].to_string())).collect()
    };
    client.call(format!("SENTINEL {subcommand}")).items().iter().map(view).collect()
}

/// The port and the flags of each that is listed, in order of port.
fn listed(client: &mut Client, subcommand: &str) -> Vec<(u16, String)> {
    let all = views(client, subcommand).into_iter();
    sorted(all.map(|view| (view["port"].parse().unwrap(), view["flags"].clone())))
}

fn sorted(all: impl IntoIterator<Item = (u16, impl Into<String>)>) -> Vec<(u16, String)> {
    let mut all: Vec<_> = all.into_iter().map(|(port, flags)| (port, flags.into())).collect();
    all.sort();
    all
}

fn with_sentinel_ports<const N: usize>(options: &str) -> (Group, [u16; N]) {
    let (mut group, ports) = (Group::unfounded(Etcd::start(), options), [(); N].map(|()| fixed_port()));
    for port in ports {
        group.add(&format!("--sentinel-port {port}"));
        group[0].await_info("group_primary_up", "1");
    }
    group.await_voters(0, N - 1);
    (group, ports)
}

#[test]
fn replies_have_the_fields_and_types_of_a_real_sentinel() {
    let (group, ports) = with_sentinel_ports::<2>("");
    let (primary, program) = (Server::start(1), || redis_program("redis-server", ""));
    let _replica = primary.replica(1);
    let sentinels = Sentinel::trio(program, primary.port, "");
    sentinels.iter().for_each(Sentinel::hurry);
    poll(|| sentinels[0].sees_calm(1));
    let outline = |reply: &Reply| -> String {
        let first = reply.items().first().filter(|first| matches!(first, Reply::Array(_) | Reply::Map(_)));
        let instance = first.unwrap_or(reply);
        let names: Vec<_> = instance.items().iter().step_by(2).map(Reply::to_string).collect();
        let is_text = instance.items().iter().all(|item| matches!(item, Reply::Bulk(_)));
        format!("{} {} {is_text} {names:?}", first.is_some(), matches!(instance, Reply::Map(_)))
    };
    for protocol in ["HELLO 2", "HELLO 3"] {
        let (mut theirs, mut ours) = (sentinels[0].0.client(), Client::connect(ports[0]));
        assert_eq!(outline(&ours.call(protocol)), outline(&theirs.call(protocol)));
        for request in ["MASTERS", "MASTER #", "REPLICAS #", "SLAVES #", "SENTINELS #"] {
            let ask =
                |client: &mut Client, name| client.call(format!("SENTINEL {}", request.replace('#', name)));
            assert_eq!(outline(&ask(&mut ours, "orders")), outline(&ask(&mut theirs, "main")), "{request}");
        }
        for request in ["GET-MASTER-ADDR-BY-NAME", "MASTER", "REPLICAS", "SENTINELS", "CKQUORUM", "FAILOVER"]
        {
            let request = ["SENTINEL", request, "other"];
            assert_eq!(ours.call(request), theirs.call(request), "{request:?}");
        }
    }
    group[0]
        .client()
        .check_prefix("SENTINEL CKQUORUM orders", "-NOQUORUM 1 usable voters, but a failover needs 2");
}

#[test]
fn members_name_only_what_is_up() {
    let (mut group, sentinel_ports) = with_sentinel_ports::<3>("");
    let [first, second, third] = [0, 1, 2].map(|member| group[member].port);
    let (mut client, mut on_port) = (group[1].client(), Client::connect(sentinel_ports[1]));
    client.check(ADDRESS, &format!("[127.0.0.1, {first}]"));
    client.check_eventually("SENTINEL CKQUORUM orders", "OK 2 usable voters, and a failover needs 2");
    let replicas = sorted([(second, "slave"), (third, "slave")]);
    eventually("both replicas are up", || listed(&mut client, "REPLICAS orders") == replicas);
    assert_eq!(listed(&mut client, "SENTINELS orders"), sorted([(first, "sentinel"), (third, "sentinel")]));
    let others = sorted([0, 2].map(|member| (sentinel_ports[member], "sentinel")));
    assert_eq!(listed(&mut on_port, "SENTINELS orders"), others);
    let id = group[2].client().call("SENTINEL MYID").to_string();
    assert!(views(&mut client, "SENTINELS orders").iter().any(|view| view["runid"] == id));
    client.check_prefix("SENTINEL MONITOR other 127.0.0.1 1 1", "-ERR this is a member of a group");

    group[2].check("CONFIG SET replica-announced no", "OK");
    eventually("it is hidden", || listed(&mut client, "REPLICAS orders") == sorted([(second, "slave")]));

    [1, 2].into_iter().for_each(|member| group[member].check("CONFIG SET replica-priority 0", "OK"));
    eventually("that has been taken up", || {
        views(&mut client, "REPLICAS orders")[0]["slave-priority"] == "0"
    });
    group[0].process.kill();
    client.check_eventually(ADDRESS, "(nil)");
    let waited = client.pipeline([ADDRESS, "PING"]);
    assert_eq!(Reply::Array(waited).to_string(), "[(nil), PONG]");
    let down = sorted([(first, "s_down,o_down,master,disconnected")]);
    eventually("it is down", || listed(&mut client, "MASTERS") == down);

    group[2].process.kill();
    eventually("it is alone", || {
        client.call("SENTINEL MASTER orders").to_string().starts_with("-MASTERDOWN")
    });
    client.check_prefix("SENTINEL CKQUORUM orders", "-NOQUORUM");
    client.check_prefix("SENTINEL FAILOVER orders", "-NOGOODSLAVE");
}

#[test]
fn a_switch_is_made_once_and_heard_on_the_old_primary() {
    let (group, sentinel_ports) = with_sentinel_ports::<2>("");
    let (old, new, epoch) = (group[0].port, group[1].port, group[0].number("group_epoch"));
    let (mut application, mut asker, mut listener) =
        (group[0].client(), group[0].client(), group[0].client());
    let mut on_port = Client::connect(sentinel_ports[0]);
    application.check("GET key", "(nil)");
    asker.check(ADDRESS, &format!("[127.0.0.1, {old}]"));
    listener.check("SUBSCRIBE +switch-master", "[subscribe, +switch-master, 1]");
    on_port.check("PSUBSCRIBE *", "[psubscribe, *, 1]");
    application.check("PUBLISH news private", "0");
    application.check_prefix("PUBLISH +switch-master forged", "-ERR in a group, only the members publish");

    group[1].client().check_eventually("SENTINEL FAILOVER orders", "OK");
    let switch = format!("+switch-master, orders 127.0.0.1 {old} 127.0.0.1 {new}]");
    listener.expect(&format!("[message, {switch}"));
    on_port.expect(&format!("[pmessage, *, {switch}"));
    on_port.expect(&format!(
        "[pmessage, *, +slave, slave 127.0.0.1:{old} 127.0.0.1 {old} @ orders 127.0.0.1 {new}]"
    ));
    application.expect_closed();
    asker.check_eventually(ADDRESS, &format!("[127.0.0.1, {new}]"));
    group.await_voters(1, 1);
    listener.expect_silence();
    assert_eq!(group[1].number("group_epoch"), epoch + 1);
}

#[test]
fn a_busy_script_holds_up_no_lookup() {
    let (group, ports) = with_sentinel_ports::<2>("--busy-reply-threshold 10");
    let (mut client, mut runner) = (group[0].client(), group[0].client());
    runner.send(["EVAL", "while true do end", "0"]);
    eventually("it is busy", || client.call("PING").to_string().starts_with("-BUSY"));
    client.check(ADDRESS, &format!("[127.0.0.1, {}]", group[0].port));
    let mut on_port = Client::connect(ports[0]);
    on_port.check("PING", "PONG");
    on_port.check("ROLE", "[sentinel, [orders]]");
    let info = on_port.call("INFO").to_string();
    assert_eq!(field(&info, "redis_mode"), Some("sentinel"));
    let expected = format!("name=orders,status=ok,address={},slaves=1,sentinels=2", group.address(0));
    assert_eq!(field(&info, "master0"), Some(&*expected));
    client.check("SCRIPT KILL", "OK");
}

#[test]
fn the_sentinel_port_has_its_own_password_and_no_data() {
    let (group, ports) = with_sentinel_ports::<2>("");
    let mut operator = group[0].client();
    operator.check("ACL SETUSER app on >app +@all -@dangerous", "OK");
    operator.check("CONFIG SET requirepass data", "OK");
    let mut app = group[0].client();
    app.check_prefix(ADDRESS, "-NOAUTH");
    app.check("AUTH app app", "OK");
    app.check_prefix(ADDRESS, "[127.0.0.1, ");
    app.check_prefix("SENTINEL FAILOVER orders", "-NOPERM");

    let mut stranger = Client::connect(ports[0]);
    stranger.check_prefix(ADDRESS, "[127.0.0.1, ");
    stranger.check("AUTH default anything", "OK");
    stranger.check_prefix("SENTINEL FAILOVER orders", "-NOPERM SENTINEL FAILOVER needs a login");
    stranger.check_prefix(["PSUBSCRIBE", &"*".repeat(65)], "-ERR sentinel-port takes at most");
    let channels = (0..20).map(|number| format!(" +event-{number}")).collect::<String>();
    Client::connect(ports[0]).check(format!("SUBSCRIBE{channels}"), "[subscribe, +event-0, 1]");

    operator.check("CONFIG SET sentinel-password sesame", "OK");
    stranger.check_prefix("SENTINEL FAILOVER orders", "-NOPERM");
    group[0].client().check_prefix("AUTH sesame", "-WRONGPASS");
    let mut client = Client::connect(ports[0]);
    client.check_prefix(ADDRESS, "-NOAUTH");
    for login in ["AUTH data", "AUTH app app", "AUTH app sesame"] {
        client.check_prefix(login, "-WRONGPASS");
    }
    assert!(client.call("HELLO 3 AUTH default sesame").to_string().contains("mode: sentinel"));
    operator.check("ACL SETUSER other", "OK");
    client.check_prefix("SENTINEL FAILOVER other", "-ERR No such master");
    for request in [
        "GET key",
        "PUBLISH news x",
        "RESET",
        "MULTI",
        "MONITOR",
        "CONFIG GET *",
        "CLIENT LIST",
        "SYNC",
        "SHUTDOWN",
    ] {
        client.check_prefix(request, "-ERR unknown command");
    }
}

#[test]
fn outside_a_group_there_is_no_sentinel_and_its_port_follows_tls() {
    let (authority, port) = (Authority::new(), fixed_port());
    let options = format!("--port any --tls-port any --tls-replication yes --sentinel-port {port}");
    let server = Server::start_with(1, &format!("{options} {}", authority.server_options()));
    server.check(ADDRESS, "-ERR this server is in no group; set group and etcd");
    let (ca, identity) = (authority.path("ca.crt"), authority.identity("client"));
    let role =
        output_of(redis_program("redis-cli", &format!("-p {port} --tls --cacert {ca} {identity} ROLE")));
    assert_eq!(role, "sentinel");
    let clash = output_of(quorate(&format!("--port 0 --shards 1 --sentinel-port {port}")));
    assert!(clash.contains("choose another with --sentinel-port"), "{clash}");
}
