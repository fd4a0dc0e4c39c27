from fastapi import APIRouter

router = APIRouter(prefix="/keys", tags=["keys"])
