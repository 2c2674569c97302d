//! TLS through unmodified rustls. Its blocking `StreamOwned` asks only for `Read` and `Write`, so
//! it runs on goroutines as it is. A server and its clients talk on loopback and check the result.

use std::error::Error;
use std::io::{self, Write};
use std::net::SocketAddr;
use std::sync::Arc;

use gmp::net::{TcpListener, TcpStream};
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::{
    ClientConfig, ClientConnection, RootCertStore, ServerConfig, ServerConnection, StreamOwned,
};

const CLIENTS: usize = 20;

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

/// A server with a fresh self-signed certificate, and a client that trusts only that.
fn configure() -> Result<(Arc<ServerConfig>, Arc<ClientConfig>)> {
    let identity = rcgen::generate_simple_self_signed(["localhost".to_owned()])?;
    let certificate = identity.cert.der().clone();
    let key = PrivatePkcs8KeyDer::from(identity.signing_key.serialize_der());
    let mut roots = RootCertStore::empty();
    roots.add(certificate.clone())?;
    #[allow(
        deprecated,
        reason = "ring builds quickly; it only lacks post-quantum key exchange"
    )]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let server = ServerConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(vec![certificate], key.into())?;
    let client = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth();
    Ok((Arc::new(server), Arc::new(client)))
}

/// Reads a whole message and answers it in capitals.
fn shout_back(config: Arc<ServerConfig>, stream: TcpStream) -> Result<()> {
    let mut tls = StreamOwned::new(ServerConnection::new(config)?, stream);
    let message = io::read_to_string(&mut tls)?;
    tls.write_all(message.to_uppercase().as_bytes())?;
    tls.conn.send_close_notify();
    Ok(tls.flush()?)
}

fn ask(config: Arc<ClientConfig>, server: SocketAddr, message: &str) -> Result<String> {
    let connection = ClientConnection::new(config, "localhost".try_into()?)?;
    let mut tls = StreamOwned::new(connection, TcpStream::connect(server)?);
    tls.write_all(message.as_bytes())?;
    tls.conn.send_close_notify();
    tls.flush()?;
    Ok(io::read_to_string(tls)?)
}

#[cfg_attr(test, test)]
fn main() -> Result<()> {
    let (server_config, client_config) = configure()?;
    gmp::run(move || {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let server = listener.local_addr()?;
        let mut goroutines = Vec::new();
        for id in 0..CLIENTS {
            let config = client_config.clone();
            goroutines.push(gmp::spawn(move || {
                let reply = ask(config, server, &format!("hello {id} ").repeat(10_000))?;
                assert!(reply == format!("HELLO {id} ").repeat(10_000));
                Ok(())
            }));
        }
        for stream in listener.incoming().take(CLIENTS) {
            let (config, stream) = (server_config.clone(), stream?);
            goroutines.push(gmp::spawn(move || shout_back(config, stream)));
        }
        for goroutine in goroutines {
            goroutine.join().expect("a goroutine panicked")?;
        }
        println!("{CLIENTS} clients each got their message back over TLS");
        Ok(())
    })
}
