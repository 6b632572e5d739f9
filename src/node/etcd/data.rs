//! The cluster version in a member's database, which is a bbolt file. It is read from the disk because it matters most
//! when etcd is down, and because restoring a snapshot lowers it.

/// Gives so many bytes from an offset of the file.
type Read<'a> = &'a dyn Fn(u64, usize) -> Option<Vec<u8>>;

const MAGIC: u64 = 0xED0C_DAED;
/// Both a page's header and each of its elements.
const SLOT: usize = 16;
const BRANCH: u64 = 1;
const LEAF: u64 = 2;
/// The buckets that are read here hold a few small entries.
const MOST_BYTES: u64 = 1 << 20;
const MOST_LEVELS: usize = 8;

/// Such as `3.5.0`. `None` if the file is missing or damaged, or no version has been agreed yet.
pub(super) fn cluster_version(read: Read) -> Option<String> {
    // A running etcd may reuse a page while it is being read.
    (0..3).find_map(|_| {
        let Meta { page_bytes, root, .. } = Meta::newest(read)?;
        let file = File { read, page_bytes };
        let bucket = file.find(file.page(root)?, b"cluster")?;
        let page = match number(&bucket, 0, 8)? {
            // A small bucket's page follows its header.
            0 => bucket.get(SLOT..)?.to_vec(),
            root => file.page(root)?,
        };
        String::from_utf8(file.find(page, b"clusterVersion")?).ok()
    })
}

/// bbolt writes numbers as the processor holds them, and all that this program is built for are little-endian.
fn number(bytes: &[u8], at: usize, width: usize) -> Option<u64> {
    Some(bytes.get(at..at + width)?.iter().rev().fold(0, |sum, byte| sum << 8 | u64::from(*byte)))
}

fn size(bytes: &[u8], at: usize) -> Option<usize> {
    number(bytes, at, 4)?.try_into().ok()
}

struct Meta {
    page_bytes: u64,
    root: u64,
    transaction: u64,
}

impl Meta {
    /// Transactions write the first two pages in turn, and a power cut may have torn one.
    fn newest(read: Read) -> Option<Self> {
        let first = Self::at(read, 0);
        let second = Self::at(read, first.as_ref().map_or(4096, |first| first.page_bytes));
        first.into_iter().chain(second).max_by_key(|meta| meta.transaction)
    }

    fn at(read: Read, offset: u64) -> Option<Self> {
        let bytes = read(offset + SLOT as u64, 64)?;
        let meta = Self {
            page_bytes: number(&bytes, 8, 4)?,
            root: number(&bytes, 16, 8)?,
            transaction: number(&bytes, 48, 8)?,
        };
        (number(&bytes, 0, 4)? == MAGIC && number(&bytes, 56, 8)? == fnv1a(bytes.get(..56)?)).then_some(meta)
    }
}

fn fnv1a(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ u64::from(*byte)).wrapping_mul(0x0100_0000_01b3))
}

struct File<'a> {
    read: Read<'a>,
    page_bytes: u64,
}

impl File<'_> {
    fn page(&self, id: u64) -> Option<Vec<u8>> {
        let offset = id.checked_mul(self.page_bytes)?;
        let pages = number(&(self.read)(offset, SLOT)?, 12, 4)? + 1;
        let bytes = pages.checked_mul(self.page_bytes).filter(|bytes| *bytes <= MOST_BYTES)?;
        (self.read)(offset, bytes.try_into().ok()?)
    }

    /// The value of `key` in the tree that begins at `page`.
    fn find(&self, mut page: Vec<u8>, key: &[u8]) -> Option<Vec<u8>> {
        for _ in 0..MOST_LEVELS {
            let count = usize::try_from(number(&page, 10, 2)?).ok()?;
            // Each begins with an element, whose offsets count from there.
            let mut elements = (1..=count).filter_map(|index| page.get(index * SLOT..));
            match number(&page, 8, 2)? {
                LEAF => {
                    return elements.find_map(|element| {
                        let (found, rest) = element.get(size(element, 4)?..)?.split_at_checked(size(element, 8)?)?;
                        rest.get(..size(element, 12)?).filter(|_| found == key).map(<[u8]>::to_vec)
                    });
                }
                BRANCH => {
                    let child = elements.rev().find_map(|element| {
                        let first = element.get(size(element, 0)?..)?.get(..size(element, 4)?)?;
                        number(element, 8, 8).filter(|_| first <= key)
                    });
                    page = self.page(child?)?;
                }
                _ => return None,
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PAGE: usize = 4096;

    fn words(numbers: &[usize]) -> Vec<u8> {
        numbers.iter().flat_map(|number| u32::try_from(*number).unwrap().to_le_bytes()).collect()
    }

    fn leaf(key: &str, value: &[u8]) -> Vec<u8> {
        [&words(&[0, 0, 2 | 1 << 16, 0, 0, SLOT, key.len(), value.len()]), key.as_bytes(), value].concat()
    }

    /// The older transaction has a bucket that is inline. The newer has one with a page, below a branch.
    fn database() -> Vec<u8> {
        let meta = |root: usize, transaction: usize| {
            let body = words(&[0xED0C_DAED, 2, PAGE, 0, root, 0, 0, 0, 0, 0, 0, 0, transaction, 0]);
            [&[0; SLOT][..], &body, &fnv1a(&body).to_le_bytes()].concat()
        };
        let pages = [
            meta(2, 7),
            meta(3, 8),
            leaf("cluster", &[vec![0; SLOT], leaf("clusterVersion", b"3.5.0")].concat()),
            [words(&[0, 0, 1 | 2 << 16, 0, 2 * SLOT, 1, 4, 0, SLOT + 1, 1, 2, 0]), b"ak".to_vec()].concat(),
            leaf("cluster", &words(&[5, 0, 0, 0])),
            leaf("clusterVersion", b"3.6.0"),
        ];
        pages.iter().flat_map(|page| page.iter().copied().chain(std::iter::repeat(0)).take(PAGE)).collect()
    }

    fn version(file: &[u8]) -> Option<String> {
        cluster_version(&|offset, length| Some(file.get(usize::try_from(offset).ok()?..)?.get(..length)?.to_vec()))
    }

    #[test]
    fn the_newest_whole_transaction_counts() {
        let mut file = database();
        assert_eq!(version(&file).unwrap(), "3.6.0");
        file[PAGE + 40] ^= 1;
        assert_eq!(version(&file).unwrap(), "3.5.0");
        assert_eq!(version(&file[..2 * PAGE]), None);
    }

    #[test]
    fn damage_gives_no_version_and_no_panic() {
        for (at, byte) in [(3 * PAGE + 24, 3), (3 * PAGE + 31, 255), (4 * PAGE + 15, 255), (5 * PAGE + 23, 255)] {
            let mut file = database();
            file[at] = byte;
            assert_eq!(version(&file), None, "{at}");
        }
    }
}
