"""What a column's name suggests. Its last word counts most: `item_price` is a quantity, and `price_level` a code."""

import re
from dataclasses import dataclass
from functools import cached_property

from ctrlab.logs.known_logs import DENSE_NAME, SPARSE_NAME

_WORD = re.compile(r"[A-Z]+s?(?![a-z])|[A-Z]?[a-z]+|[^\W\dA-Za-z_]+")
_TYPE = re.compile(r"(.+):(token|float|token_seq|float_seq)")  # as RecBole's headers have it


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_ID_WORDS = _words("id ids idx key uuid guid hash no nr")
_THINGS = _words(
    "user item ad adgroup advertiser app article author brand campaign channel creative customer device domain goods "
    "group ip member merchant movie page product publisher query seller shop site sku song store tag track video"
)
_CODES = _words(
    "asn browser carrier cat cate category city class cluster code country dow gender genre hour kind lang language "
    "level model month occupation os placement platform pos position postcode region segment sex slot source state "
    "status tier type version weekday zip zipcode zone"
)
_QUANTITIES = _words(
    "age amount avg balance bid budget clicks cnt cost count counts ctr cvr days depth distance duration floor freq "
    "frequency height hours impressions income lat latitude len length lon longitude max mean min minutes ms n num "
    "pct percent price purchases qty quantity rate rating ratio revenue score sec seconds secs size spend sum "
    "temperature total value views visits weight width"
)
_EVENTS = _words(
    "auction bid event example imp impr impression instance log pageview pv record req request row sample search "
    "session trace transaction txn"
)
_TIMES = _words("at created date datetime day ds dt epoch hour stamp time timestamp ts when")
_OTHER_EVENTS = _words(
    "attributed birth birthday conversion dob end expiry first install joined last published purchase registered "
    "registration release signup updated"
)
_LISTS = _words(
    "categories genres hist history ids interests items keywords list segments seq sequence tags terms tokens topics"
)
_HISTORIES = _words("bought click clicked clicks hist history past recent seq sequence viewed watched")
_ITEMS = _words("ad adgroup article goods item movie product sku song track video")
_AFTERMATH = re.compile(
    r"(dwell|(watch|play|stay|view|read)_?(time|ratio|duration)|time_(spent|on)|post_click)(_.*)?"
    r"|(conversion|purchase|order)_(value|amount|delay)|revenue|gmv|rating"
)
_WEIGHT = re.compile(r"((sample|sampling|row|instance|example|event|imp|importance)_?)?weights?|importance|wt|wgt|ipw")
_PREDICTION = re.compile(r"propensity(_score)?|pscore|action_prob|p_?(ctr|cvr)|pred(icted|iction)?(_.*)?|model_score")


@dataclass(frozen=True)
class Name:
    text: str  # as the file has it, or the position from 0
    is_given: bool = True  # false without a header
    is_unique_if_bare: bool = True

    @cached_property
    def _typed(self) -> tuple[str, str]:
        match = _TYPE.fullmatch(self.text)
        return (match[1], match[2]) if match else (self.text, "")

    @property
    def bare(self) -> str:
        """Without the type of `rating:float`."""
        return self._typed[0]

    @property
    def called(self) -> str:
        """In the settings, and so in the store."""
        return self.bare if self.is_unique_if_bare else self.text

    @property
    def stated_type(self) -> str:
        return self._typed[1]

    @cached_property
    def words(self) -> list[str]:
        """Of `hist_item_id`, `histItemID` or `userid`."""
        words = []
        for word in map(str.lower, _WORD.findall(self.bare) if self.is_given else []):
            stem = word.removesuffix("id")
            is_joined = stem != word and (stem in _THINGS | _EVENTS | _CODES or stem in ("u", "i", "p", "c", "seg"))
            words += [stem, "id"] if is_joined else [word]
        return words

    @property
    def plain(self) -> str:
        return "_".join(self.words)

    @property
    def is_id(self) -> bool:
        return bool(self.words) and self.words[-1] in _ID_WORDS

    @property
    def is_event_id(self) -> bool:
        """Of a row, or of a few rows that were logged together. Such an id never comes again."""
        if self.plain in ("uuid", "guid", "qid", "request", "session", "user_session", "impression"):
            return True
        return self.is_id and len(self.words) > 1 and self.words[-2] in _EVENTS

    @property
    def is_of_a_thing(self) -> bool:
        """Such as a user or an item, which does come again."""
        return bool(_THINGS.intersection(self.words)) or self.plain in ("u_id", "i_id")

    @cached_property
    def kind(self) -> str | None:
        """`dense` or `sparse`, for a column of numbers."""
        if self.stated_type:
            return "dense" if self.stated_type == "float" else "sparse"
        if not self.is_given:
            return None
        if DENSE_NAME.fullmatch(self.text):
            return "dense"
        if SPARSE_NAME.fullmatch(self.text) or self.is_id:
            return "sparse"
        if self.words[:1] in (["n"], ["num"], ["avg"], ["total"]):
            return "dense"
        for word in reversed(self.words):
            if word in _QUANTITIES:
                return "dense"
            if word in _CODES or (word in _THINGS and word == self.words[-1]):
                return "sparse"
        return None

    @property
    def is_time(self) -> bool:
        return not self.is_id and any(word in _TIMES or word.endswith(("time", "stamp")) for word in self.words)

    @property
    def is_of_another_event(self) -> bool:
        """As `signup_time` is not when the row happened."""
        return bool(_OTHER_EVENTS.intersection(self.words))

    @property
    def is_list(self) -> bool:
        return self.stated_type == "token_seq" or bool(_LISTS.intersection(self.words))

    @property
    def is_weight(self) -> bool:
        return bool(_WEIGHT.fullmatch(self.plain))

    @property
    def is_prediction(self) -> bool:
        return bool(_PREDICTION.fullmatch(self.plain))

    @property
    def is_aftermath(self) -> bool:
        """Of what is known only after the click."""
        return bool(_AFTERMATH.fullmatch(self.plain))

    def may_list(self, other: "Name") -> bool:
        """As `hist_cate` may list values of `cate_id`, and `history` those of `item_id`."""
        subject = [word for word in other.words if word not in _ID_WORDS]
        mine = {word.removesuffix("s") for word in self.words}
        if subject and subject[-1].removesuffix("s") in mine:
            return True
        is_any_history = bool(_HISTORIES.intersection(self.words)) and not (mine & (_THINGS | _CODES) - {"user"})
        return is_any_history and bool(subject) and subject[-1] in _ITEMS
