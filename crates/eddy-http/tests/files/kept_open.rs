//! Small files that the service keeps open between requests.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::time::Duration;

use rustix::mm::{MapFlags, ProtFlags, mmap};

use crate::Folder;

const PATH: &str = "/sub/index.html";

fn is_open(path: &Path) -> bool {
    let path = path.canonicalize().unwrap();
    let mut descriptors = fs::read_dir("/proc/self/fd").unwrap().flatten();
    descriptors.any(|it| it.path().read_link().is_ok_and(|target| target == path))
}

impl Folder {
    /// A file is kept only from the second after its last change. Other file systems keep none.
    async fn keep_open(&self) -> bool {
        for _ in 0..60 {
            assert_eq!(self.summary(PATH, &[]).await, "200 <p>");
            if is_open(&self.root.join(&PATH[1..])) {
                return true;
            }
            std::thread::sleep(Duration::from_millis(50));
        }
        let kind = rustix::fs::statfs(&self.root).unwrap().f_type;
        assert!(kind != 0xef53 && kind != 0x0102_1994, "ext4 and tmpfs suit");
        false
    }
}

fn set_mode(path: &Path, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

fn swap_in(folder: &Path, page: &str) {
    fs::rename(folder, folder.with_extension("old")).unwrap();
    fs::create_dir_all(folder.join(page).parent().unwrap()).unwrap();
    fs::write(folder.join(page), "new").unwrap();
}

#[tokio::test]
async fn every_change_shows_in_the_next_response() {
    type Change = fn(root: &Path, file: &Path);
    let changes: [(Change, &str); 11] = [
        (|root, _| swap_in(root.parent().unwrap(), "root/sub/index.html"), "200 new"),
        (|root, file| fs::rename(root.join("digits.txt"), file).unwrap(), "200 0123456789"),
        (|_, file| fs::write(file, "<q>").unwrap(), "200 <q>"),
        (|_, file| fs::write(file, "<").unwrap(), "200 <"),
        (|_, file| fs::write(file, "<p>more").unwrap(), "200 <p>more"),
        (|_, file| fs::remove_file(file).unwrap(), "404 "),
        (|_, file| set_mode(file, 0o600), "404 "),
        (|root, _| set_mode(&root.join("sub"), 0o700), "404 "),
        (|root, _| swap_in(&root.join("sub"), "index.html"), "200 new"),
        (|root, _| swap_in(root, "sub/index.html"), "200 new"),
        (
            |root, _| {
                fs::rename(root.join("sub"), root.join("../moved")).unwrap();
                symlink("../moved", root.join("sub")).unwrap();
            },
            "404 ",
        ),
    ];
    let folders = changes.map(|_| Folder::new());
    for (index, ((change, answer), folder)) in changes.into_iter().zip(folders).enumerate() {
        if !folder.keep_open().await {
            return;
        }
        change(&folder.root, &folder.root.join(&PATH[1..]));
        assert_eq!(folder.summary(PATH, &[]).await, answer, "change {index}");
        _ = fs::remove_dir_all(folder.root.parent().unwrap().with_extension("old"));
    }
}

#[tokio::test]
async fn an_open_file_gets_the_same_answers_until_it_is_hidden() {
    let folder = Folder::new();
    folder.keep_open().await;
    let etag = folder.get(PATH, &[]).await.0.headers["etag"].to_str().unwrap().to_owned();
    let fields = [
        ("accept", "*/*"),
        ("range", "bytes=1-1"),
        ("range", "bytes=9-"),
        ("if-none-match", &etag),
        ("if-match", "x"),
    ];
    for (method, field) in
        ["GET", "HEAD", "PUT"].into_iter().flat_map(|it| fields.map(|field| (it, field)))
    {
        // A path this long is never kept.
        let opened_anew = format!("{}{PATH}", "/.".repeat(200));
        let kept = folder.call(method, PATH, &[field]).await;
        assert_eq!(
            format!("{kept:?}"),
            format!("{:?}", folder.call(method, &opened_anew, &[field]).await)
        );
    }
    folder.service.hide(folder.root.join("sub")).unwrap();
    assert_eq!(folder.summary(PATH, &[]).await, "404 ");
}

#[tokio::test]
#[expect(unsafe_code, reason = "only a mapping changes a file without changing its times")]
async fn a_write_through_a_mapping_changes_the_content_and_the_tag() {
    let folder = Folder::new();
    let file = File::options().read(true).write(true).open(folder.root.join(&PATH[1..])).unwrap();
    let (access, anywhere) = (ProtFlags::READ | ProtFlags::WRITE, std::ptr::null_mut());
    // SAFETY: the mapping is new and stays, and nothing shortens the file.
    let mapped = unsafe {
        &mut *mmap(anywhere, 3, access, MapFlags::SHARED, file, 0).unwrap().cast::<[u8; 3]>()
    };
    *std::hint::black_box(&mut *mapped) = *b"<p>";
    folder.keep_open().await;
    let before = folder.get(PATH, &[]).await.0.headers;
    *std::hint::black_box(mapped) = *b"<q>";
    let (head, content) = folder.get(PATH, &[]).await;
    assert_eq!(content, "<q>");
    assert_ne!(head.headers["etag"], before["etag"]);
}

#[tokio::test(start_paused = true)]
async fn a_file_that_nobody_asks_for_is_closed() {
    let folder = Folder::new();
    folder.keep_open().await;
    tokio::time::sleep(Duration::from_secs(5)).await;
    assert!(!is_open(&folder.root.join(&PATH[1..])));
}

#[tokio::test]
async fn a_new_file_is_hidden_neither_by_its_open_original_nor_by_the_fallback() {
    let mut folder = Folder::new();
    folder.service = folder.service.precompressed(true).fallback(PATH);
    folder.keep_open().await;
    assert_eq!(folder.summary("/new", &[]).await, "200 <p>");
    fs::write(folder.root.join("new"), "new").unwrap();
    assert_eq!(folder.summary("/new", &[]).await, "200 new");
    let gzip = b"\x1f\x8b\x08\x00\x00\x00\x00\x00\x00\x03\xb3\x29\xb0\x03\x00\xbb\xa1\x6e\x3c\x03\x00\x00\x00";
    fs::write(folder.root.join("sub/index.html.gz"), gzip).unwrap();
    assert_eq!(folder.get(PATH, &[("accept-encoding", "gzip")]).await.1, gzip[..]);
}
