//! Network set-up inside a namespace, the host's resolver, and what only Linux can do with a socket.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with};
use rustix::pipe::{PipeFlags, SpliceFlags, fcntl_setpipe_size, pipe_with, splice};

use crate::checked;

fn configure(interface: &str, call: libc::c_ulong, fill: impl FnOnce(&mut libc::ifreq)) -> io::Result<()> {
    let socket = socket_with(AddressFamily::INET, SocketType::DGRAM, SocketFlags::CLOEXEC, None)?;
    // SAFETY: `ifreq` is plain data for which zeroes are valid.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    request
        .ifr_name
        .iter_mut()
        .zip(interface.bytes())
        .for_each(|(place, byte)| *place = byte as libc::c_char);
    fill(&mut request);
    // SAFETY: each call that this file passes reads one `ifreq`.
    checked(unsafe { libc::ioctl(socket.as_raw_fd(), call as _, &raw const request) }).map(drop)
}

/// Ends it with a reset, so that its peer cannot take a cut stream for a whole one.
pub fn reset(socket: &TcpStream) {
    let _ = rustix::net::connect_unspec(socket);
}

/// Wakes whoever waits for its connections.
pub fn stop_listening(listener: impl AsFd) {
    let _ = rustix::net::shutdown(listener, rustix::net::Shutdown::Both);
}

/// Carries bytes between sockets without copying them.
pub struct Conduit {
    outlet: OwnedFd,
    inlet: OwnedFd,
}

impl Conduit {
    pub fn new(size: usize) -> Option<Self> {
        let (outlet, inlet) = pipe_with(PipeFlags::CLOEXEC).ok()?;
        let _ = fcntl_setpipe_size(&outlet, size);
        Some(Self { outlet, inlet })
    }

    pub fn fill(&self, from: &TcpStream, most: usize) -> io::Result<usize> {
        Ok(splice(from, None, &self.inlet, None, most, SpliceFlags::NONBLOCK)?)
    }

    pub fn drain(&self, to: &TcpStream, most: usize) -> io::Result<usize> {
        Ok(splice(&self.outlet, None, to, None, most, SpliceFlags::NONBLOCK)?)
    }
}

/// Without a capability, nobody can undo this.
pub fn bind_to_loopback(socket: impl AsFd) -> io::Result<()> {
    let (socket, name) = (socket.as_fd().as_raw_fd(), c"lo");
    // SAFETY: the kernel reads three bytes, which are the name and its NUL.
    checked(unsafe {
        libc::setsockopt(socket, libc::SOL_SOCKET, libc::SO_BINDTODEVICE, name.as_ptr().cast(), 3)
    })
    .map(drop)
}

/// An IP socket's own address. One that has no port yet is bound first.
pub fn bound_address(socket: impl AsFd) -> rustix::io::Result<SocketAddr> {
    let own = || {
        SocketAddr::try_from(rustix::net::getsockname(&socket)?).map_err(|_| rustix::io::Errno::AFNOSUPPORT)
    };
    match own()? {
        unbound if unbound.port() == 0 => rustix::net::bind(&socket, &unbound).and_then(|()| own()),
        bound => Ok(bound),
    }
}

pub fn raise_loopback() -> io::Result<()> {
    let up = (libc::IFF_UP | libc::IFF_RUNNING) as libc::c_short;
    configure("lo", libc::SIOCSIFFLAGS, |request| request.ifr_ifru.ifru_flags = up)
}

/// Makes every address of the range a local one.
pub fn add_to_loopback(address: Ipv4Addr, mask: Ipv4Addr) -> io::Result<()> {
    [(libc::SIOCSIFADDR, address), (libc::SIOCSIFNETMASK, mask)].into_iter().try_for_each(|(call, value)| {
        let mut sa_data = [0; 14];
        sa_data[2..6].copy_from_slice(&value.octets().map(|byte| byte as libc::c_char));
        let value = libc::sockaddr { sa_family: libc::AF_INET as libc::sa_family_t, sa_data };
        configure("lo:1", call, |request| request.ifr_ifru.ifru_addr = value)
    })
}

/// Keeps a static glibc to the name services that it has built in. The host's others are shared
/// libraries for the host's own glibc, and may crash ours.
pub fn use_built_in_name_services() {
    #[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
    for (database, services) in [(c"hosts", c"files dns"), (c"passwd", c"files")] {
        unsafe extern "C" {
            fn __nss_configure_lookup(
                database: *const libc::c_char,
                services: *const libc::c_char,
            ) -> libc::c_int;
        }
        // SAFETY: both strings are NUL-terminated, and are only read.
        unsafe { __nss_configure_lookup(database.as_ptr(), services.as_ptr()) };
    }
}

/// As a `struct sockaddr`.
pub fn bytes_of(address: &rustix::net::SocketAddrAny) -> &[u8] {
    // SAFETY: rustix keeps that many bytes of the address initialised.
    unsafe { std::slice::from_raw_parts(address.as_ptr().cast(), address.addr_len() as usize) }
}

/// The TCP ports on which this machine serves.
pub fn listening_ports() -> Vec<u16> {
    crate::tcp_listeners::all().iter().map(|server| server.address.port()).collect()
}
