//! Writing a file so that it is either whole or untouched.

use std::fs::{self, File};
use std::io::{self, BufWriter, Seek, Write};
use std::path::{Path, PathBuf};

use crate::{Error, Result};

/// The most symbolic links that are followed, as on Linux. More are taken for a loop.
const MAX_LINKS: usize = 40;

/// Where what is written to a path goes.
pub(crate) enum Destination {
    /// A regular file, or the place for a new one, with all links resolved.
    File(PathBuf),
    /// A device or a pipe, or with its number a descriptor that this process has open, such as `/dev/stdout`.
    Stream(Option<i32>),
}

impl Destination {
    /// Follows the links in `path`, the last of which may dangle. Fails if the folder is absent or the file read-only.
    pub fn of(path: &Path) -> io::Result<Self> {
        let metadata = fs::metadata(path).ok();
        let is_stream = metadata.as_ref().is_some_and(|metadata| !metadata.is_file());
        let descriptors = Path::new("/dev/fd").canonicalize().ok();
        let mut path = std::path::absolute(path)?;
        for _ in 0..MAX_LINKS {
            let folder = match path.parent().unwrap_or(&path).canonicalize() {
                Err(_) if is_stream => return Ok(Self::Stream(None)),
                folder => folder?,
            };
            let name = path.file_name().unwrap_or_default();
            if metadata.is_some() && descriptors.as_ref() == Some(&folder) {
                return Ok(Self::Stream(name.to_str().and_then(|number| number.parse().ok())));
            }
            match fs::read_link(&path) {
                Ok(target) => path = folder.join(target),
                Err(_) if is_stream => return Ok(Self::Stream(None)),
                // Renaming over a file would succeed whatever its own permissions are.
                Err(_) if metadata.as_ref().is_some_and(|metadata| metadata.permissions().readonly()) => {
                    return Err(io::Error::new(io::ErrorKind::PermissionDenied, "the file is read-only"));
                }
                Err(_) => return Ok(Self::File(folder.join(name))),
            }
        }
        Err(io::Error::other("too many levels of symbolic links"))
    }
}

/// Writes beside the file that `path` leads to, then renames over it. A stream is written directly.
///
/// # Errors
/// [`Error::Io`], with any file at `path` as it was.
pub fn write_file(path: &Path, content: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let fill = |file: &File| {
        let mut out = BufWriter::new(file);
        content(&mut out)?;
        out.flush()
    };
    let write = || {
        let target = match Destination::of(path)? {
            Destination::File(target) => target,
            Destination::Stream(descriptor) => return fill(&open_stream(path, descriptor)?),
        };
        // The new file has no name until it is whole, so that no signal or crash can leave it behind.
        let folder = target.parent().unwrap_or(&target);
        let unnamed = tempfile::tempfile_in(folder)?;
        let permissions = fs::metadata(&target).ok().map(|metadata| metadata.permissions());
        let complete = |file: &File| {
            permissions.iter().try_for_each(|permissions| file.set_permissions(permissions.clone()))?;
            file.sync_all()
        };
        fill(&unnamed)?;
        complete(&unnamed)?;
        let named = tempfile::Builder::new().prefix(".downslope-").make_in(folder, |name| {
            link(&unnamed, name).or_else(|_| {
                let mut copy = File::create_new(name)?;
                let copied = (&unnamed).rewind().and_then(|()| io::copy(&mut &unnamed, &mut copy));
                copied.and_then(|_| complete(&copy)).inspect_err(|_| drop(fs::remove_file(name)))
            })
        })?;
        named.persist(target).map_err(io::Error::from)
    };
    write().map_err(Error::writing(path))
}

/// Gives an `unnamed` file a `name`. Only Linux can, and only on local file systems; elsewhere the file is copied.
#[cfg(target_os = "linux")]
fn link(unnamed: &File, name: &Path) -> io::Result<()> {
    use std::os::fd::AsRawFd;

    use rustix::fs::{AtFlags, CWD, linkat};
    Ok(linkat(CWD, format!("/proc/self/fd/{}", unnamed.as_raw_fd()), CWD, name, AtFlags::SYMLINK_FOLLOW)?)
}

#[cfg(not(target_os = "linux"))]
fn link(_unnamed: &File, _name: &Path) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

/// A descriptor is duplicated rather than opened again, which keeps its position and whether it appends.
#[cfg_attr(not(unix), expect(unused_variables))]
fn open_stream(path: &Path, descriptor: Option<i32>) -> io::Result<File> {
    #[cfg(unix)]
    if let Some(descriptor) = descriptor {
        // SAFETY: the descriptor is open, since its entry in `/dev/fd` exists, and it is borrowed for this call alone.
        return Ok(unsafe { std::os::fd::BorrowedFd::borrow_raw(descriptor) }.try_clone_to_owned()?.into());
    }
    File::create(path)
}
