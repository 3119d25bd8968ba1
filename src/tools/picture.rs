//! Whether a model's API would take a picture. One that it refuses fails every later request of the conversation.
//!
//! A run may have made the file, so only its header is read, and nothing is decoded.

/// In pixels. Anthropic's API refuses more, once a request has many pictures.
const MAX_SIDE: usize = 2000;

/// Why it would not, as the end of a sentence about the picture.
pub fn fault(bytes: &[u8], mime_type: &str) -> Option<String> {
    let has = |mark: &[u8]| bytes.windows(mark.len()).rev().any(|window| window == mark);
    let Some(size) = imagesize::blob_size(bytes).ok().filter(|size| size.width.min(size.height) > 0) else {
        return Some("its header is damaged".into());
    };
    if size.width.max(size.height) > MAX_SIDE {
        let imagesize::ImageSize { width, height } = size;
        return Some(format!("it is {width} by {height} pixels, and models take at most {MAX_SIDE} a side"));
    }
    let is_whole = match mime_type {
        "image/png" => has(b"IEND"),
        "image/jpeg" => has(b"\xff\xd9"),
        "image/gif" => has(b"\0;"),
        // A RIFF file gives the length of all but its first eight bytes.
        _ => {
            bytes[4..].first_chunk().is_some_and(|rest| u32::from_le_bytes(*rest) as usize + 8 <= bytes.len())
        }
    };
    (!is_whole).then(|| "the file ends before the picture does".into())
}
