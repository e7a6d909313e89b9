//! A real HTTP or HTTPS server for controllers to call. Dropping it closes its port.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use tokio_rustls::rustls::pki_types::PrivateKeyDer;
use tokio_rustls::rustls::{ServerConfig, ServerConnection, StreamOwned};

pub struct Backend {
    address: SocketAddr,
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

#[derive(Clone, Debug)]
pub struct Received {
    /// The request line and the headers, one on each line.
    pub head: String,
    pub body: String,
}

impl Received {
    pub fn path(&self) -> &str {
        self.head.split(' ').nth(1).unwrap_or_default()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        let mut headers = self.head.lines().filter_map(|line| line.split_once(": "));
        headers
            .find(|(key, _)| key.eq_ignore_ascii_case(name))
            .map(|(_, value)| value)
    }
}

type Answer = Arc<dyn Fn(&Received) -> Option<String> + Send + Sync>;

#[derive(Default)]
struct Shared {
    answer: Mutex<Option<Answer>>,
    requests: Mutex<Vec<Received>>,
    hanging: AtomicUsize,
    stop: AtomicBool,
}

impl Backend {
    /// Answers 200 until told otherwise.
    pub fn http(address: &str) -> Self {
        Self::start(address, None)
    }

    /// Serves HTTPS with a self-signed certificate for another name.
    pub fn https(address: &str) -> Self {
        let identity = rcgen::generate_simple_self_signed(["elsewhere.test".to_owned()])
            .expect("a certificate");
        Self::https_as(address, &identity.cert, &identity.signing_key)
    }

    #[expect(deprecated, reason = "ring is the one provider in the build")]
    pub fn https_as(address: &str, certificate: &rcgen::Certificate, key: &rcgen::KeyPair) -> Self {
        let key = PrivateKeyDer::Pkcs8(key.serialize_der().into());
        let config = ServerConfig::builder()
            .with_no_client_auth()
            .with_single_cert(vec![certificate.der().clone()], key);
        Self::start(
            address,
            Some(Arc::new(config.expect("a usable certificate"))),
        )
    }

    pub fn answer_status(&self, status: u16) {
        self.answer_raw(Some(&format!(
            "HTTP/1.1 {status} Any\r\ncontent-length: 2\r\n\r\nhi"
        )));
    }

    /// `None` accepts the request and never answers.
    pub fn answer_raw(&self, answer: Option<&str>) {
        let answer = answer.map(str::to_owned);
        self.answer_with(move |_| answer.clone());
    }

    /// As [`Self::answer_raw`], for each request by itself.
    pub fn answer_with(
        &self,
        answer: impl Fn(&Received) -> Option<String> + Send + Sync + 'static,
    ) {
        *self.shared.answer.lock().unwrap() = Some(Arc::new(answer));
    }

    pub fn received(&self) -> Vec<Received> {
        self.shared.requests.lock().unwrap().clone()
    }

    /// How many requests it has left without an answer.
    pub fn hanging(&self) -> usize {
        self.shared.hanging.load(Ordering::SeqCst)
    }

    /// The head of each request so far, in lower case.
    pub fn requests(&self) -> Vec<String> {
        self.received()
            .iter()
            .map(|request| request.head.to_lowercase())
            .collect()
    }

    fn start(address: &str, tls: Option<Arc<ServerConfig>>) -> Self {
        let listener = TcpListener::bind(address)
            .unwrap_or_else(|error| panic!("cannot listen on {address}: {error}"));
        let mut backend = Self {
            address: listener.local_addr().expect("a bound socket"),
            shared: Arc::default(),
            thread: None,
        };
        backend.answer_status(200);
        let shared = backend.shared.clone();
        backend.thread = Some(thread::spawn(move || {
            for stream in listener
                .incoming()
                .flatten()
                .take_while(|_| !shared.stop.load(Ordering::SeqCst))
            {
                let (shared, tls) = (shared.clone(), tls.clone());
                thread::spawn(move || match tls {
                    Some(config) => shared.serve(StreamOwned::new(
                        ServerConnection::new(config).expect("a TLS session"),
                        stream,
                    )),
                    None => shared.serve(stream),
                });
            }
        }));
        backend
    }
}

impl Shared {
    fn serve(&self, mut stream: impl Read + Write) {
        let mut reader = BufReader::new(&mut stream);
        let head: Vec<String> = (&mut reader)
            .lines()
            .map_while(Result::ok)
            .take_while(|line| !line.is_empty())
            .collect();
        let mut request = Received {
            head: head.join("\n"),
            body: String::new(),
        };
        let length = request
            .header("content-length")
            .and_then(|length| length.parse().ok())
            .unwrap_or(0);
        reader.take(length).read_to_string(&mut request.body).ok();
        self.requests.lock().unwrap().push(request.clone());
        // The lock is released first, because the function that makes the answer may block.
        let answer = self.answer.lock().unwrap().clone();
        let answer = answer.and_then(|answer| answer(&request));
        // The client may hang up at any time.
        match answer {
            Some(answer) => stream
                .write_all(answer.as_bytes())
                .and_then(|()| stream.flush())
                .ok(),
            None => {
                self.hanging.fetch_add(1, Ordering::SeqCst);
                stream.read_to_end(&mut Vec::new()).map(drop).ok()
            }
        };
    }
}

impl Drop for Backend {
    fn drop(&mut self) {
        self.shared.stop.store(true, Ordering::SeqCst);
        // One more connection wakes the thread from `accept`.
        TcpStream::connect(self.address).ok();
        self.thread.take().map(JoinHandle::join);
    }
}
