//! The figures of sysinfo(2), and the allocator's settings.

use nix::errno::Errno;

/// Sizes are in bytes, since `mem_unit` is 1 on every 64-bit kernel.
pub fn sysinfo() -> nix::Result<libc::sysinfo> {
    // SAFETY: the structure is all integers, and the call writes exactly one.
    unsafe {
        let mut info: libc::sysinfo = std::mem::zeroed();
        Errno::result(libc::sysinfo(&mut info))?;
        Ok(info)
    }
}

/// Returns the allocator's free pages to the kernel. By itself glibc does so only at the end of each thread's heap.
pub fn release_free_pages() {
    // SAFETY: it takes the allocator's own locks, and touches no memory that is in use.
    unsafe { libc::malloc_trim(0) };
}

/// Stores `info` at `address` in the process of another `thread`.
pub fn write_sysinfo(thread: u32, address: u64, info: &libc::sysinfo) -> nix::Result<()> {
    let iov_len = size_of_val(info);
    let local = libc::iovec { iov_base: std::ptr::from_ref(info).cast_mut().cast(), iov_len };
    let remote = libc::iovec { iov_base: address as *mut libc::c_void, iov_len };
    // SAFETY: of our own memory the kernel only reads the two vectors and `info`.
    let written = Errno::result(unsafe { libc::process_vm_writev(thread as i32, &local, 1, &remote, 1, 0) })?;
    if written as usize == iov_len { Ok(()) } else { Err(Errno::EFAULT) }
}

/// Has new threads allocate from the heap that is there. One of their own costs more to set up than a short process gains.
pub fn share_one_heap() {
    // SAFETY: mallopt takes integers only.
    unsafe { libc::mallopt(libc::M_ARENA_MAX, 1) };
}
