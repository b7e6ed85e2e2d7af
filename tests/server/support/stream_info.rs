use super::Reply;

pub fn canonical(info: Reply) -> Reply {
    info
}
