"""The `department` and `classification` filters of a recipe."""

import re

from gapgen.recipe import Recipe

# The Met's department list and its object records use different names for these departments.
_DEPARTMENT_ALIASES = {
    "american decorative arts": "american wing",
    "ancient west asian art": "ancient near eastern art",
    "arts of africa, oceania, and the americas": "michael c. rockefeller wing",
    "modern art": "modern and contemporary art",
}


def normalise_department(department: str) -> str:
    """Return a comparison key that ignores case, spacing, a leading "The" and known aliases."""
    key = " ".join(department.split()).casefold().removeprefix("the ")
    return _DEPARTMENT_ALIASES.get(key, key)


def is_accepted_by_filters(recipe: Recipe, department: str, classification: str) -> bool:
    """Return whether an object passes both filters. An empty filter accepts every object."""
    if recipe.department:
        accepted_departments = map(normalise_department, recipe.department)
        if normalise_department(department) not in accepted_departments:
            return False
    if recipe.classification:
        return any(_has_class(classification, name) for name in recipe.classification)
    return True


def _has_class(classification: str, class_name: str) -> bool:
    """Return whether the `|`-separated `classification` lists `class_name` or a subclass of it.

    For example, "Ceramics-Porcelain" is a subclass of "Ceramics".
    """
    pattern = rf"(^|\|)\s*{re.escape(class_name.strip())}\s*($|[-|])"
    return re.search(pattern, classification, re.IGNORECASE) is not None
