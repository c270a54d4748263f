//! Asks the kernel which user holds the other end of a TCP connection within this machine.

use std::io::{self, Read, Write};
use std::net::{IpAddr, SocketAddr};
use std::sync::{Mutex, PoisonError};

use bytemuck::{Pod, Zeroable};
use socket2::{Domain, Socket, Type};

const SOCK_DIAG_BY_FAMILY: u16 = 20;
const NLM_F_REQUEST: u16 = 1;
const IPPROTO_TCP: u8 = 6;
const AF_INET: u8 = 2;
const AF_INET6: u8 = 10;
const ANY_COOKIE: [u32; 2] = [u32::MAX; 2];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Connection {
    client: SocketAddr,
    server: SocketAddr,
}

impl Connection {
    /// A listener on `[::]` shows IPv4 addresses as IPv6 ones.
    pub(crate) fn new(client: SocketAddr, server: SocketAddr) -> Self {
        let [client, server] =
            [client, server].map(|it| SocketAddr::new(it.ip().to_canonical(), it.port()));
        Self { client, server }
    }

    /// A transparent proxy holds a socket here too, but under the address of its remote client.
    fn is_local(self) -> bool {
        self.client.ip().is_loopback() || self.client.ip() == self.server.ip()
    }
}

/// The kernel's list of sockets.
pub(crate) enum SocketTable {
    /// `sock_diag` finds one socket by its addresses. It stays open, so it needs no spare descriptor.
    Netlink(Mutex<Socket>),
    /// This takes a walk over all sockets, but neither a kernel module nor `AF_NETLINK`.
    Procfs,
}

impl SocketTable {
    /// Takes netlink if that finds the socket that listens on `listener`.
    pub(crate) fn open(listener: SocketAddr) -> Self {
        let netlink = || {
            let protocol = Some(libc::NETLINK_SOCK_DIAG.into());
            let socket = Socket::new(Domain::from(libc::AF_NETLINK), Type::DGRAM, protocol)?;
            socket.set_nonblocking(true)?;
            ask(&socket, Connection::new(listener, SocketAddr::new(listener.ip(), 0)))?;
            io::Result::Ok(Self::Netlink(socket.into()))
        };
        netlink().unwrap_or_else(|error| {
            log::debug!("sock_diag does not answer ({error}), so /proc/net/tcp tells who asks");
            Self::Procfs
        })
    }

    /// `None` for a client on another machine or network namespace, and for one that has left.
    pub(crate) fn user_of(&self, connection: Connection) -> Option<u32> {
        if !connection.is_local() {
            return None;
        }
        let (uid, inode) = match self {
            Self::Netlink(socket) => {
                let socket = socket.lock().unwrap_or_else(PoisonError::into_inner);
                let found = ask(&socket, connection).ok()?;
                // For want of a connection, the kernel gives whatever listens on the client's port.
                let is_connected = found.id.remote_port == connection.server.port().to_be();
                is_connected.then_some((found.uid, found.inode.into()))?
            }
            Self::Procfs => [procfs::net::tcp, procfs::net::tcp6]
                .into_iter()
                .flat_map(|table| table().unwrap_or_default())
                .find(|it| Connection::new(it.local_address, it.remote_address) == connection)
                .map(|it| (it.uid, it.inode))?,
        };
        // A closed socket lingers without an inode, and is then listed as root's.
        (inode != 0).then_some(uid)
    }
}

/// `struct nlmsghdr`.
#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
struct Header {
    length: u32,
    kind: u16,
    flags: u16,
    sequence_and_port: [u32; 2],
}

/// `struct inet_diag_sockid`. Ports are big-endian.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct SocketId {
    local_port: u16,
    remote_port: u16,
    local: [u8; 16],
    remote: [u8; 16],
    interface: u32,
    cookie: [u32; 2],
}

/// A header and `struct inet_diag_req_v2`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Request {
    header: Header,
    family: u8,
    protocol: u8,
    extensions: u16,
    states: u32,
    id: SocketId,
}

/// A header and `struct inet_diag_msg`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Reply {
    header: Header,
    state: [u8; 4],
    id: SocketId,
    timer_and_queues: [u32; 3],
    uid: u32,
    inode: u32,
}

/// Describes the client's socket. The kernel has replied by the time that the write returns.
fn ask(mut netlink: &Socket, Connection { client, server }: Connection) -> io::Result<Reply> {
    let length = size_of::<Request>().try_into().unwrap_or(0);
    let request = Request {
        header: Header {
            length,
            kind: SOCK_DIAG_BY_FAMILY,
            flags: NLM_F_REQUEST,
            ..Header::default()
        },
        family: if client.is_ipv4() { AF_INET } else { AF_INET6 },
        protocol: IPPROTO_TCP,
        extensions: 0,
        states: u32::MAX,
        id: SocketId {
            local_port: client.port().to_be(),
            remote_port: server.port().to_be(),
            local: padded(client.ip()),
            remote: padded(server.ip()),
            interface: 0,
            cookie: ANY_COOKIE,
        },
    };
    netlink.write_all(bytemuck::bytes_of(&request))?;
    let mut reply = Reply::zeroed();
    let received = netlink.read(bytemuck::bytes_of_mut(&mut reply))?;
    let is_found = received == size_of::<Reply>() && reply.header.kind == SOCK_DIAG_BY_FAMILY;
    if is_found { Ok(reply) } else { Err(io::ErrorKind::NotFound.into()) }
}

fn padded(address: IpAddr) -> [u8; 16] {
    match address {
        IpAddr::V4(address) => (u128::from(address.to_bits()) << 96).to_be_bytes(),
        IpAddr::V6(address) => address.octets(),
    }
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use anyhow::Result;

    use super::*;

    /// Netlink, where the kernel has it, and `/proc`.
    fn tables(listener: &TcpListener) -> Result<[SocketTable; 2]> {
        Ok([SocketTable::open(listener.local_addr()?), SocketTable::Procfs])
    }

    fn accept(listener: &TcpListener) -> Result<(TcpStream, Connection)> {
        let (stream, client) = listener.accept()?;
        let connection = Connection::new(client, stream.local_addr()?);
        Ok((stream, connection))
    }

    #[test]
    fn a_client_has_a_user_until_it_closes_its_socket() -> Result<()> {
        let own = rustix::process::geteuid().as_raw();
        let has_ipv6 = TcpListener::bind("[::1]:0").is_ok();
        let mapped = "::ffff:127.0.0.1";
        let ends =
            [("127.0.0.1", "127.0.0.1"), ("::1", "::1"), ("127.0.0.1", mapped), (mapped, mapped)];
        for &(server, asked_as) in &ends[..if has_ipv6 { ends.len() } else { 1 }] {
            let listener = TcpListener::bind((server, 0))?;
            for table in tables(&listener)? {
                let client = TcpStream::connect((asked_as, listener.local_addr()?.port()))?;
                let (_stream, connection) = accept(&listener)?;
                assert_eq!(table.user_of(connection), Some(own), "{connection:?}");
                client.shutdown(std::net::Shutdown::Write)?;
                assert_eq!(table.user_of(connection), Some(own), "{connection:?}");
                drop(client);
                // A child that another test is starting may hold a copy for a moment.
                let is_gone = || Ok(table.user_of(connection).is_none().then_some(()));
                fsprof_tests::wait_until("the socket to lose its user", is_gone)?;
            }
        }
        Ok(())
    }

    #[test]
    fn a_listener_on_the_clients_port_is_not_the_client() -> Result<()> {
        let [listener, other] = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let connection = Connection::new(other.local_addr()?, listener.local_addr()?);
        for table in tables(&listener)? {
            assert_eq!(table.user_of(connection), None);
        }
        Ok(())
    }

    #[test]
    fn only_an_address_of_this_machine_is_looked_up() {
        let is_local = |client: &str, server: &str| {
            Connection::new(client.parse().unwrap(), server.parse().unwrap()).is_local()
        };
        assert!(is_local("[::ffff:127.0.0.1]:1", "[::ffff:127.0.0.2]:2"));
        assert!(is_local("192.0.2.1:1", "192.0.2.1:2"));
        assert!(!is_local("192.0.2.7:1", "192.0.2.1:2"));
    }
}
