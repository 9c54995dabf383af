//! `eddy serve`.

mod access_log;
mod acme;
mod args;
mod banner;
mod capacity;
mod certificate;
mod check;
mod config;
mod credential_args;
mod credentials;
mod experiment;
mod fleet;
mod heap;
mod limits;
pub(crate) mod listen;
mod metrics;
mod plain_http;
mod prefix;
mod redirect;
mod reload;
mod router;
mod service_manager;
mod site;
mod sites;
mod upload;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;
use std::{env, thread};

use eddy_http::{Code, Server, ServerBuilder};
use eddy_quic::rustls::KeyLogFile;
use eddy_quic::rustls::crypto::aws_lc_rs::Ticketer;
use eddy_quic::tls::TicketFolder;
use eddy_quic::{Endpoint, EndpointConfig, Secrets, ServerConfig, VarInt};
use eddy_transfer::fs::durable::{self, Access};
use tokio::time::timeout;

use crate::failure::{Exit, Failure, note};
use crate::{log, network, os};
use access_log::AccessLog;
use acme::Acme;
use args::Args;
use banner::Banner;
use config::Config;
pub(crate) use config::{Flags, Keys, Value};
use credentials::Credentials;
use heap::Heap;
use reload::Reloader;
use router::Router;
use service_manager::Hangups;
pub(crate) use service_manager::catch_hangups;

pub(crate) fn run(flags: Flags, hangups: Option<Hangups>) -> Result<(), Failure> {
    let (args, config) = Config::read(flags)?;
    log::start(config.verbose);
    if args.check {
        return check::run(&args, &config);
    }
    let config = Arc::new(config);
    start(&args, &config, hangups).map_err(|failure| config.locate(failure))
}

fn no_thread(error: std::io::Error) -> Failure {
    Exit::Local.with(format_args!("cannot start a thread: {error}"))
}

fn start(args: &Args, config: &Arc<Config>, hangups: Option<Hangups>) -> Result<(), Failure> {
    os::allow_many_files();
    heap::configure();
    // The mistakes in the flags come before anything is created.
    args.open_sites(config)?;
    let [addresses, plain] = args.addresses();
    let names = reload::names(config, &addresses, args.acme.is_on());
    let credentials = Credentials::load(&args.credentials, &names)?;
    let acme = args.acme.is_on().then(|| Acme::new(&args.acme, &credentials)).transpose()?;
    acme.as_ref().inspect(|acme| acme.manage(names.others.clone(), true));
    let mut fleet = args.fleet.load(&addresses)?;
    let settings = server_config(&credentials, fleet.secrets.as_ref(), args)?;
    if !config.arms.is_empty() {
        settings.experiment.replace(experiment::arms(config, &args.network)?);
    }
    args.upload.generate_token(args.credentials.has_client_ca())?;
    let token_file = args.upload.token_file(args.credentials.has_client_ca())?;
    let router = Router::new(args.open_sites(config)?);
    let log = args.access_log().map(AccessLog::open).transpose()?;
    let metrics = args.metrics.map(metrics::start).transpose()?;
    let reloader = Reloader {
        config: config.clone(),
        values: reload::values(args, config),
        credentials: credentials.clone(),
        experiment: settings.experiment.clone(),
        secrets: fleet.secrets.clone(),
        router: router.clone(),
        addresses: addresses.clone(),
        acme: acme.clone(),
        log: log.clone(),
        serves_tcp: experiment::may_serve_tcp(config, args)?,
    };
    // Tickets do not use these, and so stay unreadable after the process has ended.
    if fleet.quic_lb.is_none() && !fleet.name.is_empty() {
        fleet.secrets.get_or_insert_with(|| credentials.lasting_secrets(&fleet.name));
    }
    // The threads that a server cannot do without start before the workers.
    log::output::detach().map_err(no_thread)?;
    let (serves_tcp, (send_heap, heap)) = (reloader.serves_tcp, std::sync::mpsc::channel());
    let maintain = move || heap.recv().map(|heap| reloader.run(hangups, heap));
    thread::Builder::new().name("reload".into()).spawn(maintain).map_err(no_thread)?;
    let result = network::block_on(async {
        let mut server = bind(settings, fleet, &addresses, args)?.tcp_requests(serves_tcp);
        _ = send_heap.send(Heap::new(server.memory()));
        if let Some(log) = log.clone() {
            let format = args.access_log_format;
            server = server.access_log(move |record| log.write(record, format));
        }
        if let Some(endpoint) = metrics.and(server.endpoint()) {
            tokio::spawn(metrics::follow(endpoint.clone()));
        }
        let port = server.local_addrs().first().map_or(443, SocketAddr::port);
        let plain = redirect::start(&plain, port, router.clone(), acme)?;
        let (cacert, arms) = (credentials.cacert(), experiment::shares(config));
        let mut transports = args.transports;
        transports.no_tcp |= !serves_tcp;
        let interrupted = os::interrupted();
        Banner {
            sites: &router.sites(),
            obtained: &names.others,
            plain: &plain,
            transports,
            cacert,
            token_file: token_file.as_deref(),
            metrics,
            arms,
        }
        .print(&server.local_addrs());
        service_manager::announce_ready();
        serve(server, router, interrupted).await;
        Ok(())
    });
    log.inspect(AccessLog::flush);
    result
}

fn server_config(
    credentials: &Credentials,
    secrets: Option<&Secrets>,
    args: &Args,
) -> Result<ServerConfig, Failure> {
    let mut tls = credentials.tls()?;
    // rustls would create the file for every user to read.
    _ = env::var_os("SSLKEYLOGFILE").map(|path| durable::create_new(path.as_ref(), Access::Owner));
    tls.key_log = Arc::new(KeyLogFile::new());
    if args.early_data {
        tls.max_early_data_size = u32::MAX;
    }
    if let Some(path) = &args.ticket_dir {
        let folder =
            TicketFolder::open(path).map_err(|e| Failure::file("keep tickets in", path, e))?;
        tls.session_storage = Arc::new(folder);
    }
    if tls.session_storage.can_cache() && !args.early_data {
        // Clients keep these tickets. Stored ones would pin the pages of connections that have left.
        tls.ticketer = Ticketer::new().map_err(|error| Exit::Local.with(error))?;
    }
    if let Some(secrets) = secrets {
        secrets.protect_tickets(&mut tls);
    }
    let mut config = ServerConfig::new(tls);
    let mut transport = args.network.transport()?;
    let qlog = network::qlog()?.map(|qlog| qlog.with_max_total_size(args.limits.max_qlog));
    transport.observer = qlog.map(|qlog| Arc::new(qlog) as _);
    config.transport = Arc::new(transport);
    args.capacity.apply(&mut config);
    if args.retry {
        config.retry_above = 0;
    }
    Ok(config)
}

fn bind(
    config: ServerConfig,
    fleet: EndpointConfig,
    addresses: &[SocketAddr],
    args: &Args,
) -> Result<Server, Failure> {
    let builder = Server::builder(config)
        .endpoint(Endpoint::builder().only_v6(false).config(fleet).gso(args.network.gso()))
        .quic(!args.transports.no_quic)
        .tcp(!args.transports.no_tcp);
    let builder = args.capacity.start_workers()?.into_iter().fold(builder, ServerBuilder::workers);
    let server = addresses.iter().fold(builder, |builder, &address| builder.bind(address)).build();
    let server = server.map_err(|error| listen::explain(addresses, args.transports, error))?;
    Ok(args.limits.apply(server).early_data(args.early_data))
}

/// The first signal lets requests finish. A second one cuts them off.
async fn serve(server: Server, router: Router, interrupted: impl Future<Output = ()>) {
    let endpoint = server.endpoint().cloned();
    let (begin_drain, draining) = tokio::sync::oneshot::channel();
    let cut_off = async {
        interrupted.await;
        let again = os::interrupted();
        _ = begin_drain.send(());
        service_manager::announce_stopping();
        note("stopping when the requests in flight are done; interrupt again to stop now");
        again.await;
        note("stopping now, which cuts the requests in flight off");
        if let Some(endpoint) = endpoint {
            endpoint.close(VarInt::from_u32(Code::H3_NO_ERROR.0 as u32), b"the server was stopped");
            _ = timeout(Duration::from_secs(1), endpoint.wait_idle()).await;
        }
    };
    tokio::select! {
        () = server.serve_until(router, async { _ = draining.await }) => {}
        () = cut_off => {}
    }
}
