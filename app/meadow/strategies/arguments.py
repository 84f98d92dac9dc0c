"""The ranges of the strategies' arguments."""

from typing import Annotated

from pydantic import Field

AtLeastZero = Annotated[float, Field(strict=True, ge=0, allow_inf_nan=False)]
AboveZero = Annotated[AtLeastZero, Field(gt=0)]
Decay = Annotated[AtLeastZero, Field(lt=1)]
